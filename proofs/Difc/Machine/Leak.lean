import Difc.Machine.Run
import Difc.Spec.Claims

/-! What the theorems say that no run does. Neither definition speaks of the graph. -/

namespace Difc

/-- A datum from one of the claim's sources has arrived at another place, which the claim forbids,
and has left no place that the claim excepts. -/
def Datum.breaks (datum : Datum) (spec : Spec) (claim : Claim) : Bool :=
  datum.origin.node.any (spec.isSource claim) && datum.place.node.any (spec.forbids claim) &&
  datum.place ≠ datum.origin && datum.through.all fun place => !place.node.any (spec.isTrusted claim)

def Spec.Leaks (spec : Spec) (claim : Claim) : Prop :=
  ∃ state, Run spec state ∧ ∃ datum ∈ state.data, datum.breaks spec claim

/-- It had `tag-` at the time, or is the host or a controller, which may give any capability. -/
def Handler.declassifies (handler : Handler) (spec : Spec) (tag : Tag) : Bool :=
  match handler with
  | (.host, _) => true
  | (.inst domain _, subject) => subject.tags.has (.minus tag) || (spec.domain domain).controls ≠ []

/-- A datum that arose with the secrecy `tag` is at a place without it, though no actor that could
take the tag off has dealt with the datum. -/
def Datum.hasLost (datum : Datum) (spec : Spec) (m : Monitor) (tag : Tag) : Bool :=
  tag ∈ datum.secrecy && tag ∉ m.secrecy spec datum.place && !datum.handlers.any (·.declassifies spec tag)

def Spec.Loses (spec : Spec) (tag : Tag) : Prop :=
  ∃ state, Run spec state ∧ ∃ datum ∈ state.data, datum.hasLost spec state.monitor tag

end Difc
