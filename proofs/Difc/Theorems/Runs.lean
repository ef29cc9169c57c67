import Difc.Lemmas.Secrecy
import Difc.Lemmas.Walks

/-! What no run of a verified `Spec` does. `Machine/Leak.lean` defines `Leaks` and `Loses`. -/

namespace Difc

/-- No run takes data from a source of a claim to a target, but through what the claim excepts. -/
theorem claims_hold {spec : Spec} {hasPair : Bool} (verified : spec.verify hasPair) :
    ∀ claim ∈ spec.claims, ¬ spec.Leaks claim := by
  intro claim stated leaks
  simpa [Spec.verified_claim verified stated] using leaks.isBroken stated

/-- A secrecy tag leaves data only at a holder of its minus, a controller or the host. -/
theorem secrecy_is_kept {spec : Spec} {hasPair : Bool} (verified : spec.verify hasPair) :
    ∀ tag, ¬ spec.Loses tag := by
  rintro tag ⟨state, run, datum, member, lost⟩
  have := (run.keeps (tag := tag) verified datum member).2
  grind [Datum.hasLost]

end Difc
