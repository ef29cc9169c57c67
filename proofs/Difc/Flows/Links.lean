import Difc.Spec.Files
import Difc.Spec.Rights

/-! From each grant to the ways in which data can move by it, and the labels' verdict on each.
Mirrors `flows/links.rs`, `reach.rs` and `Flows::judge`. -/

namespace Difc

inductive Target
  | path (root : Path) (holes : List Path) (onRequest : Bool)
  | system
  /-- A domain, the network, a site or the terminal. -/
  | node (node : Node)
  /-- Every domain's entry in /proc. -/
  | processes
  /-- Every domain's scratch folder. -/
  | scratch
  deriving DecidableEq

inductive Via | grant | call | spawn | control | delegate
  deriving DecidableEq

structure Link where
  mode : Mode
  target : Target
  via : Via := .grant
  deriving DecidableEq

def Link.onRequest (link : Link) : Bool := link.target matches .path _ _ true

/-- A grant on a disk is one on everything. -/
def Path.widen (path : Path) : Path := if path = ["dev"] || path.isUnder "dev" isDisk then [] else path

namespace Spec
variable (spec : Spec)

/-- What access to a path amounts to. -/
def pathTargets (path : Path) (holes : List Path := []) (onRequest := false) : List Target :=
  let root := path.widen
  let implied (target : Target) (holds : Bool) (place : Path) := if holds && !place.isIn holes then [target] else []
  if path ∈ inertDevices then [] else
    .path root holes onRequest ::
    implied (.node .terminal) (terminalDevices.any fun it => it.isPrefixOf root || root.isPrefixOf it) ["dev"] ++
    implied .processes (root.isPrefixOf ["proc"] || path.isUnder "proc" isProcess) ["proc"] ++
    spec.scratch.elim [] fun base => implied .scratch (root.isPrefixOf base) base

def labelledSites (isAlias : Endpoint → Bool) : List Target :=
  (spec.siteIds.filter fun site => (spec.site site).own.isSome && isAlias (spec.site site).endpoint).map
    (.node <| .site ·)

def addressTargets (connects : Bool) : Address → List Target
  | .port port => .node .net :: spec.labelledSites (·.port = port)
  | .endpoint endpoint =>
    .node ((spec.findSite endpoint).elim .net .site) :: spec.labelledSites (·.mayBe endpoint)
  | .unix path => spec.pathTargets path ++ if spec.knowsPeer path connects then [] else [.node .net]

def streamTargets : Stream → List Target
  | .terminal | .inherited => [.node .terminal]
  | .systemd => [.node .net]
  | .toPipe reader => [.node (.domain reader)]
  | .toFile path => spec.pathTargets path
  | .null | .fromPipe | .spawner => []

def resourceLinks (domain : Nat) (resource : Resource) : List Link :=
  let links (mode : Mode) (targets : List Target) := targets.map ({ mode, target := · })
  match resource with
  | .files files =>
    links files.permission.mode (spec.pathTargets files.tree.root (spec.sureHoles domain files) files.onRequest)
  | .system =>
    links .load [.system] ++
    links .read (if spec.scratch.any fun base => spec.system.any (·.covers base) then [.scratch] else [])
  | .report path => links .load (spec.pathTargets path)
  | .descriptor number stream => links (stream.mode number) (spec.streamTargets stream)
  | .connect address => links .both (spec.addressTargets true address)
  | .listen address => links .both (spec.addressTargets false address)
  | .accept port => links .both (spec.addressTargets false (.port port))
  | .nameServers => links .both (spec.addressTargets true (.port 53))
  | .terminal => links .both [.node .terminal]
  | .device path => links .both (if path = ["dev", "tty"] then [.node .terminal] else spec.pathTargets path)
  | .scratch | .internal => []

/-- A grant that the policy only implies adds no link to what the domain has both ways already. -/
def addLinks (domain : Nat) (links : List Link) (resource : Resource) : List Link :=
  let isImplied : Bool := resource ∈ [.nameServers, .terminal, .device ["dev", "tty"]]
  let has (target : Target) (way : Direction) := links.any fun link => link.target = target && link.mode.moves way
  links ++ (spec.resourceLinks domain resource).filter fun link =>
    !(isImplied && has link.target .inward && has link.target .outward)

def grantLinks (domain : Nat) : List Link := (spec.domain domain).grants.foldl (spec.addLinks domain) []

def relationLinks (domain : Nat) : List Link :=
  let d := spec.domain domain
  let links (mode : Mode) (via : Via) (others : List Nat) : List Link :=
    others.map fun other => ⟨mode, .node (.domain other), via⟩
  links .both .call (spec.callees domain) ++ links .both .spawn d.requests.spawns ++
  links .both .control d.controls ++ links .send .delegate d.delegates

/-- Every way in which a domain exchanges data, regions aside. -/
def links (domain : Nat) : List Link := spec.grantLinks domain ++ spec.relationLinks domain

/-- The labelled paths that hold a file at or beneath `root`. -/
def zonesOf (root : Path) : List Path := root.cell spec.zonePaths :: spec.zonePaths.filter root.isPrefixOf

/-- Every party that a link to `target` deals with. -/
def peers : Target → List Node
  | .path root holes _ => ((spec.zonesOf root).filter (!·.isIn holes)).map .file
  | .system => (spec.system.flatMap (spec.zonesOf ·.root)).map .file
  | .node node => [node]
  | .processes | .scratch => spec.domainIds.map .domain

/-- The labels at launch allow a link of `domain` with one of its peers. -/
def judge (domain : Nat) (link : Link) (peer : Node) : Bool :=
  let this := spec.declared domain
  (match link.via, peer with
    | .spawn, .domain child => spec.order.maySpawn this (spec.declared child)
    | .control, .domain other => this.mayControl (spec.declared other)
    -- A capability is judged when it is passed.
    | .delegate, _ => true
    | _, _ => spec.order.allows (.subject this) link.mode (spec.party peer)) &&
  match link.target, peer with
    | .scratch, .domain owner => spec.order.le (spec.domain owner).level this.level
    | _, _ => true

end Spec
end Difc
