/-! Reachability in a finite graph, and a search that decides it. -/

namespace Difc

variable {α : Type}

/-- There is a walk of zero or more edges from the first vertex to the second. -/
inductive Walk (edges : List (α × α)) : α → α → Prop
  | refl {a} : Walk edges a a
  | step {a b c} : Walk edges a b → (b, c) ∈ edges → Walk edges a c

theorem Walk.trans {edges : List (α × α)} {a b c : α}
    (first : Walk edges a b) (second : Walk edges b c) : Walk edges a c := by
  induction second with
  | refl => exact first
  | step _ edge ih => exact ih.step edge

theorem Walk.map {edges others : List (α × α)} {a b : α} (walk : Walk edges a b) (rename : α → α)
    (keeps : ∀ {u v}, (u, v) ∈ edges → (rename u, rename v) ∈ others) : Walk others (rename a) (rename b) := by
  induction walk with
  | refl => exact .refl
  | step _ edge ih => exact ih.step (keeps edge)

variable [DecidableEq α]

/-- Each round follows, and uses up, the edges that leave `seen`. -/
def closure.go : Nat → List (α × α) → List α → List α
  | 0, _, seen => seen
  | rounds + 1, edges, seen =>
    let leaving := edges.filter (·.1 ∈ seen)
    if leaving.isEmpty then seen
    else go rounds (edges.filter (·.1 ∉ seen)) ((leaving.map (·.2) ++ seen).eraseDups)

/-- The vertices to which a walk leads from one of `starts`. -/
def closure (edges : List (α × α)) (starts : List α) : List α :=
  closure.go edges.length edges starts

private theorem go_closed (rounds : Nat) (edges : List (α × α)) (seen : List α)
    (enough : edges.length ≤ rounds) :
    (∀ a ∈ seen, a ∈ closure.go rounds edges seen) ∧
    ∀ e ∈ edges, e.1 ∈ closure.go rounds edges seen → e.2 ∈ closure.go rounds edges seen := by
  fun_induction closure.go rounds edges seen with
  | case1 edges seen => simp_all
  | case2 rounds edges seen leaving stuck =>
    simp only [leaving, List.isEmpty_iff, List.filter_eq_nil_iff] at stuck
    grind
  | case3 rounds edges seen leaving moves ih =>
    have fewer : (edges.filter (·.1 ∉ seen)).length < edges.length := by
      simpa [leaving, List.length_filter_lt_length_iff_exists] using moves
    have ⟨kept, closed⟩ := ih (by omega)
    simp only [List.mem_eraseDups, List.mem_append, List.mem_map] at kept
    refine ⟨fun a h => kept a (.inr h), fun e member reached => ?_⟩
    by_cases h : e.1 ∈ seen
    · exact kept _ (.inl ⟨e, by simp [leaving, *], rfl⟩)
    · exact closed e (by simp [*]) reached

private theorem go_within (P : α → Prop) (rounds : Nat) (edges : List (α × α)) (seen : List α)
    (start : ∀ a ∈ seen, P a) (step : ∀ e ∈ edges, P e.1 → P e.2) :
    ∀ a ∈ closure.go rounds edges seen, P a := by
  fun_induction closure.go rounds edges seen with
  | case1 | case2 => exact start
  | case3 rounds edges seen leaving _ ih =>
    refine ih ?_ (by grind)
    simp only [List.mem_eraseDups, leaving]
    grind

theorem mem_closure {edges : List (α × α)} {starts : List α} {b : α} :
    b ∈ closure edges starts ↔ ∃ a ∈ starts, Walk edges a b := by
  constructor
  · exact go_within (fun b => ∃ a ∈ starts, Walk edges a b) _ _ _ (fun a h => ⟨a, h, .refl⟩)
      (fun _ edge ⟨a, h, walk⟩ => ⟨a, h, walk.step edge⟩) b
  · have ⟨kept, closed⟩ := go_closed edges.length edges starts (Nat.le_refl _)
    rintro ⟨a, start, walk⟩
    induction walk with
    | refl => exact kept a start
    | step _ edge ih => exact closed _ edge ih

end Difc
