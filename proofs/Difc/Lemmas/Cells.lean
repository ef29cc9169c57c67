import Difc.Flows.Verify
import Difc.Lemmas.Edges

/-! A claim says of a file what it says of that file's cell. -/

namespace Difc.Spec
variable {spec : Spec} {claim : Claim} {path : Path} {place : Place}

theorem fileLabels_cell : spec.fileLabels (path.cell spec.cells) = spec.fileLabels path := by
  have : path.cell spec.zonePaths ∈ [] :: spec.cells := by
    have := Path.cell_mem path spec.zonePaths
    grind [mem_cells]
  rw [fileLabels, Path.cell_eq (Path.prefix_cell this (Path.cell_prefix ..)) (Path.cell_prefix ..), fileLabels]

theorem selects_cell {selection} (stated : claim ∈ spec.claims)
    (member : selection ∈ claim.sources ++ claim.targets ++ claim.exceptThrough) :
    spec.selects selection (.file (path.cell spec.cells)) = spec.selects selection (.file path) := by
  cases selection with
  | file root =>
    have : root ∈ claim.paths := List.mem_filterMap.mpr ⟨_, member, rfl⟩
    have : root ∈ [] :: spec.cells := by grind [mem_cells]
    rw [Bool.eq_iff_iff]
    simpa [selects] using ⟨(·.trans (Path.cell_prefix ..)), Path.prefix_cell this⟩
  | tag | category => simp only [selects]; rw [party, party, fileLabels_cell]
  | _ => rfl

private theorem any_congr {α} {list : List α} {p q : α → Bool} (same : ∀ a ∈ list, p a = q a) :
    list.any p = list.any q := by
  grind

theorem isTrusted_cell (stated : claim ∈ spec.claims) :
    spec.isTrusted claim (.file (path.cell spec.cells)) = spec.isTrusted claim (.file path) := by
  refine any_congr fun selection member => ?_
  split
  · cases spec.findSite _ <;> simp
  · exact selects_cell stated (by simp [member])

theorem sources_cell (stated : claim ∈ spec.claims) :
    claim.sources.any (spec.selects · (.file (path.cell spec.cells))) =
    claim.sources.any (spec.selects · (.file path)) :=
  any_congr fun _ member => selects_cell stated (by simp [member])

theorem isTrusted_vertex (stated : claim ∈ spec.claims) (named : ∀ name, place ≠ .made name) :
    spec.isTrusted claim (spec.vertex place) = place.node.any (spec.isTrusted claim) := by
  cases place with
  | file => exact isTrusted_cell stated
  | made name => exact absurd rfl (named name)
  | _ => rfl

theorem isSource_vertex (stated : claim ∈ spec.claims) (isSource : place.node.any (spec.isSource claim)) :
    spec.isSource claim (spec.vertex place) := by
  cases place with
  | file path =>
    simp only [vertex, Place.node, Option.any_some, Spec.isSource, sources_cell stated, Bool.or_eq_true] at isSource ⊢
    refine isSource.imp_right fun isFile => ?_
    have member : path ∈ spec.sourceFiles claim := by simpa using isFile
    have : path ∈ [] :: spec.cells := by
      obtain ⟨selection, _, file⟩ := List.mem_filterMap.mp member
      cases selection <;> simp at file
      exact List.mem_cons_of_mem _ (regionFile_mem_cells file)
    have same := (Path.cell_prefix path spec.cells).eq_of_length_le (Path.prefix_cell this List.prefix_rfl).length_le
    exact List.any_eq_true.mpr ⟨path, member, decide_eq_true (congrArg Node.file same)⟩
  | made => cases isSource
  | _ => exact isSource

/-- `fed`: if the place is a site, the data came from another source. -/
theorem isTarget_vertex {edges} (stated : claim ∈ spec.claims) (forbids : place.node.any (spec.forbids claim))
    (fed : ∀ site, place = .site site →
      .site site ∈ arrivals edges fun other => other ≠ .site site && spec.isSource claim other) :
    spec.isTarget claim edges (spec.vertex place) := by
  cases place with
  | made => cases forbids
  | file path =>
    obtain ⟨target, member, forbidden⟩ := List.any_eq_true.mp forbids
    refine List.any_eq_true.mpr ⟨target, member, ?_⟩
    simp only [vertex, selects_cell stated (selection := target) (by simp [member])]
    cases target with
    | outside =>
      simp only [isExempt, isSource, isTrusted_cell stated, sources_cell stated] at forbidden ⊢
      have := Path.cell_prefix path spec.cells
      have := Path.isIn_iff (path := path) (roots := spec.sourceFiles claim)
      grind
    | _ => exact forbidden
  | site site =>
    obtain ⟨target, member, forbidden⟩ := List.any_eq_true.mp forbids
    refine List.any_eq_true.mpr ⟨target, member, ?_⟩
    cases target with
    | outside =>
      have ⟨selected, untrusted⟩ := Bool.and_eq_true_iff.mp forbidden
      exact Bool.and_eq_true_iff.mpr ⟨selected,
        Bool.and_eq_true_iff.mpr ⟨untrusted, Bool.or_eq_true_iff.mpr (.inr (decide_eq_true (fed site rfl)))⟩⟩
    | _ => exact forbidden
  | actor actor =>
    obtain ⟨target, member, forbidden⟩ := List.any_eq_true.mp forbids
    exact List.any_eq_true.mpr ⟨target, member, by cases target <;> cases actor <;> exact forbidden⟩
  | _ =>
    obtain ⟨target, member, forbidden⟩ := List.any_eq_true.mp forbids
    exact List.any_eq_true.mpr ⟨target, member, by cases target <;> exact forbidden⟩

end Difc.Spec
