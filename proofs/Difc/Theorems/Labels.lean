import Difc.Lemmas.Labels

/-! Privileges aside, "may flow to" is a preorder in each model. Privileges only add flows. -/

namespace Difc

private theorem Order.le_new {count above low high} : (new count above).le low high ↔
    high ∈ (new count above).levels ∧
    Walk (above ++ (new count above).levels.map (·, (new count above).bottom)) high low := by
  rw [le, decide_eq_true_eq]
  simp only [levels, new, List.length_map, List.length_range, List.mem_range]
  generalize max count _ = size
  by_cases known : high < size <;> simp [known, mem_closure]

/-- Levels: reflexive on the levels of the order, and transitive. -/
theorem levels_preorder (count : Nat) (above : List (Level × Level)) :
    let order := Order.new count above
    (∀ a ∈ order.levels, order.le a a) ∧ ∀ a b c, order.le a b → order.le b c → order.le a c := by
  simp only [Order.le_new]
  exact ⟨fun _ known => ⟨known, .refl⟩, fun _ _ _ ⟨_, lower⟩ ⟨known, upper⟩ => ⟨known, upper.trans lower⟩⟩

/-- Categories: reflexive and transitive among principals that own nothing. -/
theorem categories_preorder (a b c : Categories) (plain : a.owns = [] ∧ b.owns = [] ∧ c.owns = []) :
    a.maySend a ∧ (a.maySend b → b.maySend c → a.maySend c) := by
  simp only [Categories.maySend, Label.flowsWith_iff, Categories.waives, plain]
  grind

/-- Tags: the same among principals that have both capabilities of no tag. -/
theorem tags_preorder (a b c : Tags)
    (plain : ∀ tag, a.waives tag = false ∧ b.waives tag = false ∧ c.waives tag = false) :
    a.maySend a ∧ (a.maySend b → b.maySend c → a.maySend c) := by
  simp only [Tags.maySend, Label.flowsWith_iff, plain]
  grind

/-- An access that all the models allow stays allowed when either end owns more categories, or has
more capabilities. -/
theorem privileges_only_add_flows (order : Order) (mode : Mode) {this this' other other' : Party}
    (ours : this.Within this') (theirs : other.Within other') :
    order.allows this mode other → order.allows this' mode other' :=
  Order.allows_mono ours theirs

end Difc
