import Difc.Examples.Script
import Difc.Flows.Verify
import Difc.Theorems.Labels

/-! For each model, a chain of two flows, and a flow against the order: `verify` refuses a grant for
it, and the machine would carry it out. -/

namespace Difc.Examples.Labels

def ledger : Place := .file ["books", "ledger"]

/-- One domain, which reads /books. -/
def reading (books : Object) (reader : Domain) (order := Order.new 0 []) : Spec :=
  { domains := [{ reader with grants := [.folder .read ["books"]] }], zones := [(["books"], books)], order, tags := 2 }

/-- A guest, a clerk and a manager. -/
def ranks : Order := .new 3 [(1, 0), (2, 1)]

theorem levels_chain : ranks.le 0 2 := (levels_preorder 3 _).2 0 1 2 (by decide +kernel) (by decide +kernel)

theorem levels_against :
    let spec := reading { levels := [2] } { level := 1 } ranks
    spec.violations false = [.link 0] ∧ spec.Carries ledger (.actor (.inst 0 0)) :=
  ⟨by decide +kernel, Spec.carries [.start 0 0] <|
    (Trip.arise ledger).readBy (.actor (.inst 0 0)) (.folder .read ["books"])⟩

def low : Label := { integrity := [1] }
def middle : Label := {}
def high : Label := { secrecy := [0] }

theorem categories_chain : Categories.maySend { label := low } { label := high } :=
  (categories_preorder _ { label := middle } _ ⟨rfl, rfl, rfl⟩).2 (by decide) (by decide)

theorem categories_against :
    let spec := reading { categories := high } {}
    spec.violations false = [.link 0] ∧ spec.Carries ledger (.actor (.inst 0 0)) :=
  ⟨by decide +kernel, Spec.carries [.start 0 0] <|
    (Trip.arise ledger).readBy (.actor (.inst 0 0)) (.folder .read ["books"])⟩

theorem tags_chain : Tags.maySend { label := low } { label := high } :=
  (tags_preorder _ { label := middle } _ fun _ => ⟨rfl, rfl, rfl⟩).2 (by decide) (by decide)

theorem tags_against :
    let spec := reading { tags := high } {}
    spec.violations false = [.link 0] ∧ spec.Loses 0 :=
  ⟨by decide +kernel, Spec.loses [.start 0 0] <|
    (Trip.arise ledger).readBy (.actor (.inst 0 0)) (.folder .read ["books"])⟩

def declassifier : Tags := { capabilities := [.plus 0, .minus 0] }

/-- The preorders need their hypothesis: through a declassifier, flows do not compose. -/
theorem privileges_break_transitivity :
    Tags.maySend { label := high } declassifier ∧ declassifier.maySend {} ∧ ¬ Tags.maySend { label := high } {} := by
  decide

theorem privileges_keep_a_flow : ranks.allows (.subject { tags := declassifier }) .send (.object { tags := high }) :=
  privileges_only_add_flows ranks .send (this := .subject {}) (.subject ⟨rfl, rfl, rfl, nofun, nofun⟩) .refl
    (by decide +kernel)

/-- The `Spec` of `tags_against` passes once its domain has both capabilities. -/
theorem privileges_add_a_flow : (reading { tags := high } { capabilities := declassifier.capabilities }).verify := by
  decide +kernel

end Difc.Examples.Labels
