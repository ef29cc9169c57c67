import Difc.Lemmas.Fold
import Difc.Lemmas.Verify

/-! Verifying two tenants keeps any number of them apart. -/

namespace Difc
variable {fold : Fold} {many pair : Spec} {own renamed first second : Belongings} {except : List Selection}
    {node : Node}

private theorem Spec.isSource_between {spec : Spec} :
    spec.isSource (.between first second except) node = first.selections.any (spec.selects · node) := by
  have : spec.sourceFiles (.between first second except) = [] := by
    simp [sourceFiles, Claim.between, Belongings.selections, Function.comp_def]
  rw [isSource, this, List.any_nil, Bool.or_false]
  rfl

private theorem Spec.isTarget_between {spec : Spec} {edges} :
    spec.isTarget (.between first second except) edges node = second.selections.any (spec.selects · node) := by
  simp [isTarget, isExempt, Claim.between, Belongings.selections, Function.comp_def]

private theorem Fold.Takes.selects (takes : fold.Takes own renamed)
    (areCells : ∀ folder ∈ renamed.folders, folder ∈ pair.cells)
    (selected : own.selections.any (many.selects · node)) :
    renamed.selections.any (pair.selects · (fold.vertex pair node)) := by
  cases node <;> simp [Belongings.selections, Function.comp_def, Spec.selects, vertex, Fold.node,
    Spec.vertex] at selected ⊢
  case domain => exact takes.1 _ selected
  case file =>
    have ⟨folder, member, above⟩ := selected
    have member := takes.2 folder member
    exact ⟨_, member, Path.prefix_cell (List.mem_cons_of_mem _ (areCells _ member)) (path_prefix above)⟩

/-- `many` has any number of tenants, and is never verified. `fold` renames one of them, `x`, to the
pair's `a`, and another, `y`, to `b`. If the pair is verified, and trusts no more than `many` does,
then no run of `many` takes data from `x` to `y` but through what is excepted. -/
theorem tenants_stay_apart {x y a b : Belongings} {pairExcept : List Selection} (fold : Fold)
    (onto : fold.Onto many pair) (verified : pair.verify)
    (pairStates : .between a b pairExcept ∈ pair.claims) (states : .between x y except ∈ many.claims)
    (xToA : fold.Takes x a) (yToB : fold.Takes y b)
    (trusts : ∀ node, pair.isTrusted (.between a b pairExcept) (fold.node node) →
      many.isTrusted (.between x y except) node) :
    ¬ many.Leaks (.between x y except) := by
  intro leaks
  have areCells (folder) (member : folder ∈ a.folders ∨ folder ∈ b.folders) : folder ∈ pair.cells :=
    Spec.mem_cells.mpr <| .inr <| .inr <| .inr <| .inl ⟨_, pairStates, List.mem_filterMap.mpr
      ⟨.file folder, by simp [Claim.between, Belongings.selections]; grind, rfl⟩⟩
  have staysOpen {node} (isOpen : many.isClosed (.between x y except) node = false) :
      pair.isClosed (.between a b pairExcept) (fold.vertex pair node) = false := by
    have ⟨untrusted, passable⟩ := Bool.or_eq_false_iff.mp isOpen
    have untrusted := Bool.eq_false_iff.mpr (mt (trusts node) (Bool.eq_false_iff.mp untrusted))
    cases node with
    | file => exact Bool.or_eq_false_iff.mpr ⟨(Spec.isTrusted_cell pairStates).trans untrusted, rfl⟩
    | domain domain =>
      exact Bool.or_eq_false_iff.mpr
        ⟨untrusted, by simpa [Fold.vertex, Fold.node] using onto.starts domain (by simpa using passable)⟩
    | region region =>
      refine Bool.or_eq_false_iff.mpr ⟨untrusted, ?_⟩
      simp [Spec.isSource_between, Belongings.selections, Spec.selects] at passable
      simp [Fold.vertex, Fold.node, (onto.regions.2 region).1, passable]
    | _ => exact Bool.or_eq_false_iff.mpr ⟨untrusted, rfl⟩
  have foldEdge {u v} (edge : (u, v) ∈ many.openEdges (.between x y except) many.edges) :
      (fold.vertex pair u, fold.vertex pair v) ∈ pair.openEdges (.between a b pairExcept) pair.edges :=
    have ⟨edge, isOpen⟩ := Spec.mem_openEdges.mp edge
    Spec.mem_openEdges.mpr ⟨Fold.edge_fold onto edge, staysOpen isOpen⟩
  obtain ⟨stop, arrives, isTarget⟩ := List.any_eq_true.mp (leaks.isBroken states)
  obtain ⟨start, isSource, _, walk, last⟩ := Spec.mem_arrivals.mp arrives
  rw [Spec.isSource_between] at isSource
  rw [Spec.isTarget_between] at isTarget
  refine Bool.eq_false_iff.mp (Spec.verified_claim verified pairStates) <| List.any_eq_true.mpr
    ⟨_, Spec.mem_arrivals.mpr ⟨fold.vertex pair start, ?_, _, walk.map _ foldEdge, foldEdge last⟩, ?_⟩
  · exact Spec.isSource_between.trans (xToA.selects (fun _ h => areCells _ (.inl h)) isSource)
  · exact Spec.isTarget_between.trans (yToB.selects (fun _ h => areCells _ (.inr h)) isTarget)

end Difc
