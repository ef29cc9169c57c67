import Difc.Labels.Parties

/-! Facts about the label rules alone. -/

namespace Difc

theorem Label.flowsWith_iff {waived : Nat → Bool} {a b : Label} : a.flowsWith waived b ↔
    (∀ m ∈ a.secrecy, m ∈ b.secrecy ∨ waived m) ∧ (∀ m ∈ b.integrity, m ∈ a.integrity ∨ waived m) := by
  simp [flowsWith]

theorem Label.flowsWith_mono {few many : Nat → Bool} {a b : Label} (more : ∀ m, few m → many m)
    (flows : a.flowsWith few b) : a.flowsWith many b := by
  rw [flowsWith_iff] at *
  grind

theorem Subject.Within.refl (a : Subject) : a.Within a := ⟨rfl, rfl, rfl, fun _ => id, fun _ => id⟩

private theorem Party.Within.parts {a b : Party} (within : a.Within b) :
    b.isHost = a.isHost ∧ b.categories.label = a.categories.label ∧ b.tags.label = a.tags.label ∧
    (∀ m, a.categories.waives m → b.categories.waives m) ∧ (∀ m, a.tags.waives m → b.tags.waives m) := by
  cases within with
  | refl => simp
  | subject h =>
    refine ⟨rfl, h.categories, h.tags, h.owns, ?_⟩
    have := h.has
    simp only [Party.tags, Tags.waives]
    grind

theorem Party.maySend_mono {a a' b b' : Party} (ha : a.Within a') (hb : b.Within b') (h : a.maySend b) :
    a'.maySend b' := by
  obtain ⟨_, ac, at', _, _⟩ := ha.parts
  obtain ⟨_, bc, bt, _, _⟩ := hb.parts
  simp only [maySend, Categories.maySend, Tags.maySend, Bool.and_eq_true, ac, at', bc, bt] at *
  exact ⟨Label.flowsWith_mono (by grind) h.1, Label.flowsWith_mono (by grind) h.2⟩

theorem Party.mayLoad_mono {a a' b b' : Party} (ha : a.Within a') (hb : b.Within b') (h : a.mayLoad b) :
    a'.mayLoad b' := by
  obtain ⟨_, ac, at', _, _⟩ := ha.parts
  obtain ⟨_, bc, bt, _, _⟩ := hb.parts
  simp only [mayLoad, Categories.maySend, Tags.maySend, Bool.and_eq_true, ac, at', bc, bt] at *
  refine ⟨Label.flowsWith_mono (fun m => ?_) h.1, Label.flowsWith_mono (fun m => ?_) h.2⟩
  · show (a.categories.waives m || b.categories.waives m) → (a'.categories.waives m || b'.categories.waives m)
    grind
  · show (a.tags.waives m || b.tags.waives m) → (a'.tags.waives m || b'.tags.waives m)
    grind

theorem Order.allows_mono {o : Order} {a a' b b' : Party} {mode : Mode} (ha : a.Within a') (hb : b.Within b')
    (h : o.allows a mode b) : o.allows a' mode b' := by
  have reaches : o.reaches a' b' = o.reaches a b := by
    cases ha with
    | refl => cases hb <;> cases a <;> rfl
    | subject within => cases hb <;> simp only [reaches] <;> cases b <;> simp [within.level]
  have := Party.maySend_mono ha hb
  have := Party.maySend_mono hb ha
  have := Party.mayLoad_mono hb ha
  simp only [allows, ha.parts.1, hb.parts.1, reaches] at *
  cases mode <;> grind

/-- A party that can take `tag` off data. -/
def Party.Declassifies (party : Party) (tag : Tag) : Prop := party.isHost ∨ party.tags.has (.minus tag)

/-- Data that moves from `a` to `b` keeps its secrecy tags, but for those that one of them can take off. -/
def Party.Keeps (a b : Party) : Prop :=
  ∀ tag ∈ a.tags.label.secrecy, tag ∈ b.tags.label.secrecy ∨ a.Declassifies tag ∨ b.Declassifies tag

theorem Order.allows_keeps {o : Order} {this other : Party} {mode : Mode} (h : o.allows this mode other) :
    (mode.moves .inward → other.Keeps this) ∧ (mode.moves .outward → this.Keeps other) := by
  cases mode <;>
    simp [allows, Party.maySend, Party.mayLoad, Tags.maySend, Label.flowsWith_iff, Tags.waives, Mode.moves,
      Party.Keeps, Party.Declassifies, Tags.has] at h ⊢ <;> grind

end Difc
