import Difc.Flows.Verify

/-! What `verify` has checked when it accepts. -/

namespace Difc.Spec
variable {spec : Spec} {hasPair : Bool}

private theorem parts (verified : spec.verify hasPair) :
    (∀ region ∈ spec.regionIds, spec.mappingViolation region = none) ∧
    (∀ domain ∈ spec.domainIds, spec.linksAreSound domain) ∧
    ∀ claim index, (claim, index) ∈ spec.claims.zipIdx → spec.isBroken claim spec.edges = false := by
  simp [verify, violations] at verified
  exact ⟨verified.1, verified.2.1, verified.2.2.1⟩

theorem verified_link {domain link peer} (verified : spec.verify hasPair) (declared : domain ∈ spec.domainIds)
    (member : link ∈ spec.grantLinks domain) (atLaunch : link.onRequest = false)
    (isPeer : peer ∈ spec.peers link.target) :
    spec.judge domain link peer := by
  have := List.all_eq_true.mp ((parts verified).2.1 domain declared) link (List.mem_append_left _ member)
  grind

theorem verified_mapping {region file} (verified : spec.verify hasPair) (known : region ∈ spec.regionIds)
    (mapped : (spec.region region).file = some file) :
    spec.order.mayMap (spec.region region).labels (spec.fileLabels (file.cell spec.zonePaths))
    (spec.isWritten region) := by
  have := (parts verified).1 region known
  simp only [mappingViolation, mapped, Option.bind_some, zonesOf, List.all_cons] at this
  grind

theorem verified_claim {claim} (verified : spec.verify hasPair) (stated : claim ∈ spec.claims) :
    spec.isBroken claim spec.edges = false := by
  obtain ⟨index, found⟩ := List.getElem?_of_mem stated
  exact (parts verified).2.2 claim index (List.mem_zipIdx_iff_getElem?.mpr found)

end Difc.Spec
