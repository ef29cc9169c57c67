import Difc.Flows.Graph

/-! The check. Mirrors `verify.rs` and `Query`. -/

namespace Difc

inductive Violation
  | link (domain : Nat) | specialFile (region : Nat) | mapping (region : Nat) | claim (claim : Nat) | tenants
  deriving DecidableEq

namespace Spec
variable (spec : Spec)

/-- The domains of which a run can have an instance. -/
def startable : List Nat :=
  closure (spec.domainIds.flatMap fun parent => (spec.domain parent).requests.spawns.map (parent, ·))
    (spec.domainIds.filter (fun domain => !(spec.domain domain).onDemand) ++ spec.host.spawns)

/-- Data may arrive at `node`, but does not go on. -/
def isClosed (claim : Claim) (node : Node) : Bool :=
  spec.isTrusted claim node || match node with
    | .domain domain => domain ∉ spec.startable
    | .region region => (spec.region region).perInstance && !spec.isSource claim node
    | _ => false

/-- The nodes at which a walk of one edge or more ends, if it starts where `isStart` holds. -/
def arrivals (edges : List Edge) (isStart : Node → Bool) : List Node :=
  let reached := closure edges ((edges.map (·.1)).eraseDups.filter isStart)
  ((edges.filter (·.1 ∈ reached)).map (·.2)).eraseDups

/-- `forbids`, for a cell in place of a file. An endpoint's own data may go back to it. -/
def isTarget (claim : Claim) (edges : List Edge) (node : Node) : Bool :=
  claim.targets.any fun target => spec.selects target node &&
    match target, node with
    | .outside, .file _ => !spec.isTrusted claim node && !spec.isSource claim node
    | .outside, .site _ => !spec.isTrusted claim node &&
      (!spec.isSource claim node || node ∈ arrivals edges fun other => other ≠ node && spec.isSource claim other)
    | _, _ => !spec.isExempt claim target node

def openEdges (claim : Claim) (edges : List Edge) : List Edge :=
  let closed := (edges.map (·.1)).eraseDups.filter (spec.isClosed claim)
  edges.filter (·.1 ∉ closed)

def isBroken (claim : Claim) (edges : List Edge) : Bool :=
  let edges := spec.openEdges claim edges
  (arrivals edges (spec.isSource claim)).any (spec.isTarget claim edges)

/-- A file on request is judged when it is asked for. -/
def linksAreSound (domain : Nat) : Bool :=
  (spec.links domain).all fun link => link.onRequest || (spec.peers link.target).all (spec.judge domain link)

def mappingViolation (region : Nat) : Option Violation :=
  (spec.region region).file.bind fun file =>
    let mayMap (zone : Path) :=
      spec.order.mayMap (spec.region region).labels (spec.fileLabels zone) (spec.isWritten region)
    if spec.pathTargets file ≠ [.path file [] false] then some (.specialFile region)
    else if (spec.zonesOf file).all mayMap then none
    else some (.mapping region)

/-- `hasPair`: the same policy, written out for two tenants, has passed. -/
def violations (hasPair : Bool) : List Violation :=
  let edges := spec.edges
  spec.regionIds.filterMap spec.mappingViolation ++
  (spec.domainIds.filter (!spec.linksAreSound ·)).map .link ++
  (spec.claims.zipIdx.filter (spec.isBroken ·.1 edges)).map (.claim ·.2) ++
  if spec.hasTenants && !hasPair then [.tenants] else []

def verify (hasPair := false) : Bool := (spec.violations hasPair).isEmpty

end Spec
end Difc
