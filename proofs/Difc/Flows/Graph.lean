import Difc.Flows.Links
import Difc.Spec.Claims

/-! The flow graph. Mirrors `flows/graph.rs` and `edges.rs`, with every edge written out where
those go through hubs. A `file` node stands for its cell: what is beneath it and no deeper node. -/

namespace Difc

abbrev Edge := Node × Node

/-- The edges by which `this` uses each of `others`. -/
def Mode.edges (mode : Mode) (this : Node) (others : List Node) : List Edge :=
  (if mode.moves .inward then others.map (·, this) else []) ++
  (if mode.moves .outward then others.map (this, ·) else [])

def Right.edges (this region : Node) : Right → List Edge
  | .none => []
  | .read => Mode.read.edges this [region]
  | .readWrite => Mode.both.edges this [region]

def Claim.paths (claim : Claim) : List Path :=
  (claim.sources ++ claim.targets ++ claim.exceptThrough).filterMap fun | .file path => some path | _ => none

def Target.paths : Target → List Path
  | .path root holes _ => root :: holes
  | _ => []

def Target.isDomain (target : Target) : Bool := target matches .node (.domain _)

namespace Spec
variable (spec : Spec)

/-- Every path that is granted, labelled, mapped or claimed. -/
def cells : List Path := List.eraseDups <|
  [] :: spec.domainIds.flatMap (fun domain => (spec.grantLinks domain).flatMap (·.target.paths)) ++
  spec.zonePaths ++ spec.claims.flatMap (·.paths) ++ spec.regions.filterMap (·.file) ++ spec.system.map (·.root)

def beneath (cells : List Path) (root : Path) (holes : List Path := []) : List Node :=
  (cells.filter fun (cell : Path) => root.isPrefixOf cell && !cell.isIn holes).map .file

/-- The nodes at the far end of a link. -/
def ends (cells : List Path) (link : Link) : List Node :=
  match link.target with
  | .path root holes _ =>
    -- Only a writer of the folder can come between a socket's two ends.
    let sockets :=
      if link.mode.moves .outward then [] else spec.sockets.filter fun it => it ≠ root && root.isPrefixOf it
    beneath cells root (holes ++ sockets)
  | .system => spec.system.flatMap (beneath cells ·.root)
  | .node node => [node]
  | .processes => spec.domainIds.map .domain
  | .scratch => (spec.domainIds.filter fun owner => .scratch ∈ (spec.domain owner).grants).map .domain

def linkEdges (cells : List Path) (isWanted : Target → Bool) : List Edge :=
  spec.domainIds.flatMap fun domain =>
    ((spec.links domain).filter (isWanted ·.target)).flatMap fun link =>
      link.mode.edges (.domain domain) (spec.ends cells link)

def regionEdges : List Edge :=
  spec.domainIds.flatMap fun domain => spec.regionIds.flatMap fun region =>
    (spec.attainable domain region).edges (.domain domain) (.region region)

def mappingEdges (cells : List Path) : List Edge :=
  spec.regionIds.flatMap fun region => (spec.region region).file.elim [] fun file =>
    (if spec.isWritten region then Mode.both else .read).edges (.region region) (beneath cells file)

def siteEdges : List Edge :=
  Mode.both.edges .net ((spec.siteIds.filter fun site => (spec.site site).own.isNone).map .site)

def hostPeers : List Node :=
  [.net, .terminal] ++ spec.siteIds.map .site ++
  (spec.regionIds.filter fun region => !(spec.region region).perInstance).map .region ++
  (spec.callees none ++ spec.host.spawns).map .domain

def hostEdges : List Edge := if spec.hasHost then Mode.both.edges .host spec.hostPeers else []

/-- The edges of pipes, calls, spawns, control, delegation, regions and the host. -/
def directEdges : List Edge := spec.linkEdges [] (·.isDomain) ++ spec.regionEdges ++ spec.hostEdges

def edges : List Edge :=
  let cells := spec.cells
  spec.directEdges ++ spec.linkEdges cells (!·.isDomain) ++ spec.mappingEdges cells ++ spec.siteEdges

/-- The graph leads from `a` to `b` directly, or through a shared region that no claim excepts.
Mirrors `Rules::require_edge`. -/
def joins (a b : Node) : Bool :=
  let edges := spec.directEdges
  (a, b) ∈ edges || spec.regionIds.any fun region =>
    !(spec.region region).perInstance && !spec.claims.any (spec.isTrusted · (.region region)) &&
    (a, .region region) ∈ edges && (.region region, b) ∈ edges

end Spec
end Difc
