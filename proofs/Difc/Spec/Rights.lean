import Difc.Spec.Basic

/-! Who may call whom, and map which region. The prover and the broker both go by these.
Mirrors `labels/relations.rs`, `regions.rs` and `Parties::spread_capabilities`. -/

namespace Difc.Spec
variable (spec : Spec)

/-- What a domain, or with `none` the host, asks for. -/
def requests : Option Nat → Requests
  | some domain => (spec.domain domain).requests
  | none => spec.host

/-- The caller is let in at an entry, categories and tags aside. -/
def admits (caller : Option Nat) (callee entry : Nat) : Bool :=
  let target := spec.domain callee
  target.gates[entry]?.any fun gate =>
    let calls := (spec.requests caller).calls
    let isListed := ((callee, none) ∈ calls || (callee, some entry) ∈ calls) && gate.callers.all (caller ∈ ·)
    match caller.map spec.domain with
    | none => isListed
    | some this => this.compartment.mayCall target.compartment isListed &&
        spec.order.mayCall this.level (gate.level.getD target.level) gate.hasAuth

def callees (caller : Option Nat) : List Nat :=
  spec.domainIds.filter fun callee =>
    (List.range (spec.domain callee).gates.length).any (spec.admits caller callee)

/-- A domain's tags at launch, with every capability that `delegates` and `controls` could bring. -/
def potential (domain : Nat) : Tags :=
  let upward := spec.domainIds.flatMap fun giver => (spec.domain giver).delegates.map (·, giver)
  let givers := closure upward [domain]
  let isControlled := spec.domains.any (·.controls.any (· ∈ givers))
  { (spec.declared domain).tags with
    capabilities :=
      if isControlled then (List.range spec.tags).flatMap fun tag => [.plus tag, .minus tag]
      else givers.flatMap fun giver => (spec.domain giver).capabilities }

/-- What of `byTags` the levels, the categories and the region's `domains` leave. -/
def limitRight (domain region : Nat) (byTags : Label → Right) : Right :=
  let (d, r) := (spec.domain domain, spec.region region)
  if r.considered.all (domain ∈ ·) && r.labels.levels.all (spec.order.le · d.level) then
    (d.categories.right r.labels.categories).min (byTags r.labels.tags)
  else .none

def right (domain region : Nat) : Right := spec.limitRight domain region (spec.declared domain).tags.right

/-- The right under the best label that the domain could come to have. -/
def attainable (domain region : Nat) : Right :=
  spec.limitRight domain region (spec.potential domain).attainableRight

def isWritten (region : Nat) : Bool := spec.domainIds.any (spec.attainable · region = .readWrite)

end Difc.Spec
