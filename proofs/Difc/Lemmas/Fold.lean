import Difc.Flows.Fold
import Difc.Lemmas.Walks

/-! A renaming of tenants takes each edge of the graph to an edge of the pair's graph. -/

namespace Difc
variable {fold : Fold} {many pair : Spec} {root path above : Path} {way : Direction}

theorem Mode.of_mem_edges {mode : Mode} {this others edge} (member : edge ∈ mode.edges this others) :
    ∃ way, mode.moves way ∧ ∃ other ∈ others, edge = way.edge this other := by
  rcases List.mem_append.mp member with h | h <;> simp at h <;> obtain ⟨moves, other, among, rfl⟩ := h
  · exact ⟨.inward, moves, other, among, rfl⟩
  · exact ⟨.outward, moves, other, among, rfl⟩

theorem Spec.of_mem_beneath {cells holes node} (member : node ∈ beneath cells root holes) :
    ∃ path : Path, node = .file path ∧ root <+: path ∧ path.isIn holes = false := by
  simp [beneath] at member
  grind

namespace Fold

theorem path_length : (fold.path path above).length = path.length := by
  induction path generalizing above <;> simp [Fold.path, *]

theorem path_prefix (h : root <+: path) : fold.path root above <+: fold.path path above := by
  obtain ⟨rest, rfl⟩ := h
  induction root generalizing above <;> simp [Fold.path, *]

/-- Renaming moves nothing beneath a shared path. -/
theorem shared_prefix (shared : fold.isShared root above) (h : root <+: fold.path path above) : root <+: path := by
  induction root generalizing path above with
  | nil => exact List.nil_prefix
  | cons name rest ih => cases path <;> simp [isShared, Fold.path] at shared h ⊢ <;> grind

/-- The pair's node for a node of `many`. -/
def vertex (fold : Fold) (pair : Spec) : Node → Node
  | .file path => pair.vertex (.file (fold.path path))
  | node => fold.node node

private theorem ends_fold (onto : fold.Onto many pair) {domain link renamed node} (declared : domain ∈ pair.domainIds)
    (member : renamed ∈ pair.links domain) (mode : renamed.mode = link.mode)
    (target : fold.target link.target = some renamed.target) {cells} (isEnd : node ∈ many.ends cells link) :
    fold.vertex pair node ∈ pair.ends pair.cells renamed := by
  obtain ⟨_, original, _⟩ := link
  obtain ⟨_, _, _⟩ := renamed
  subst mode
  cases original with
  | path root holes =>
    simp only [Fold.target, Option.ite_none_right_eq_some, Option.some.injEq, List.all_eq_true] at target
    obtain ⟨shared, rfl⟩ := target
    obtain ⟨path, rfl, above, visible⟩ := Spec.of_mem_beneath isEnd
    have granted := (List.mem_append.mp member).resolve_right (by simp [Spec.relationLinks])
    refine Spec.vertex_beneath (Spec.mem_cells.mpr (.inr (.inl ⟨_, declared, _, granted, by simp [Target.paths]⟩)))
      (path_prefix above) (Path.not_isIn_iff.mpr fun hole isHole inside => ?_)
    rcases List.mem_append.mp isHole with isHole | isSocket
    · exact Path.not_isIn_iff.mp visible hole (List.mem_append_left _ isHole)
        (shared_prefix (shared hole isHole) inside)
    · simp at isSocket
      obtain ⟨readsOnly, isSocket, differs, lower⟩ := isSocket
      have ⟨known, shared⟩ := onto.sockets hole isSocket
      have inside := shared_prefix shared inside
      have deeper : root.length < hole.length :=
        path_length (fold := fold) (path := root) (above := []) ▸ Nat.lt_of_not_le fun h =>
          differs (lower.eq_of_length_le h).symm
      have : hole ≠ root := by grind
      exact Path.not_isIn_iff.mp visible hole
        (by simp [readsOnly, known, this, List.prefix_of_prefix_length_le above inside (Nat.le_of_lt deeper)]) inside
  | system =>
    cases target
    obtain ⟨tree, inSystem, isEnd⟩ := List.mem_flatMap.mp isEnd
    obtain ⟨path, rfl, above, _⟩ := Spec.of_mem_beneath isEnd
    have ⟨renamed, inSystem, same⟩ := onto.system tree inSystem
    exact List.mem_flatMap.mpr ⟨renamed, inSystem,
      Spec.vertex_beneath (by grind [Spec.mem_cells]) (same ▸ path_prefix above) rfl⟩
  | node other =>
    cases List.mem_singleton.mp isEnd
    cases node <;> cases target <;> exact List.mem_singleton_self _
  | processes =>
    cases target
    obtain ⟨other, known, rfl⟩ := List.mem_map.mp isEnd
    exact List.mem_map_of_mem (onto.domains other known)
  | scratch =>
    cases target
    obtain ⟨other, has, rfl⟩ := List.mem_map.mp isEnd
    simp at has
    exact List.mem_map_of_mem (by simp [onto.domains other has.1, onto.scratch other has.1 has.2])

private abbrev Keeps (fold : Fold) (pair : Spec) (edge : Edge) : Prop :=
  (fold.vertex pair edge.1, fold.vertex pair edge.2) ∈ pair.edges

private theorem keeps {this other} (h : way.edge (fold.vertex pair this) (fold.vertex pair other) ∈ pair.edges) :
    Keeps fold pair (way.edge this other) := by
  cases way <;> exact h

private theorem linkEdges_fold (onto : fold.Onto many pair) {cells isWanted edge}
    (member : edge ∈ many.linkEdges cells isWanted) :
    Keeps fold pair edge := by
  simp only [Spec.linkEdges, List.mem_flatMap, List.mem_filter] at member
  obtain ⟨domain, declared, link, ⟨granted, _⟩, member⟩ := member
  obtain ⟨way, moves, other, isEnd, rfl⟩ := Mode.of_mem_edges member
  have ⟨renamed, granted, mode, target⟩ := onto.links domain declared link granted
  have declared := onto.domains domain declared
  exact keeps (Spec.link_edge declared granted (mode ▸ moves) (ends_fold onto declared granted mode target isEnd))

private theorem regionEdges_fold (onto : fold.Onto many pair) {edge} (member : edge ∈ many.regionEdges) :
    Keeps fold pair edge := by
  simp only [Spec.regionEdges, List.mem_flatMap] at member
  obtain ⟨domain, declared, region, known, member⟩ := member
  have same := onto.rights domain declared region known
  cases right : many.attainable domain region <;> rw [right] at member same
  · cases member
  all_goals
    obtain ⟨way, moves, _, isRegion, rfl⟩ := Mode.of_mem_edges member
    cases List.mem_singleton.mp isRegion
    refine keeps (Spec.region_edge (onto.domains domain declared) (onto.regions.1 ▸ known) ?_)
    cases way <;> simp_all [Mode.moves]

private theorem mappingEdges_fold (onto : fold.Onto many pair) {cells edge} (member : edge ∈ many.mappingEdges cells) :
    Keeps fold pair edge := by
  obtain ⟨region, known, member⟩ := List.mem_flatMap.mp member
  have renamed := (onto.regions.2 region).2
  cases file : (many.region region).file <;> rw [file] at member renamed
  · cases member
  obtain ⟨way, moves, _, isEnd, rfl⟩ := Mode.of_mem_edges member
  obtain ⟨path, rfl, above, _⟩ := Spec.of_mem_beneath isEnd
  have written : many.isWritten region → pair.isWritten region := by
    simp only [Spec.isWritten, List.any_eq_true]
    exact fun ⟨domain, declared, writes⟩ =>
      ⟨_, onto.domains domain declared, by rwa [onto.rights domain declared region known]⟩
  refine keeps (Spec.mapping_edge (onto.regions.1 ▸ known) renamed (path_prefix above) ?_)
  cases way <;> grind [Mode.moves]

theorem edge_fold (onto : fold.Onto many pair) {a b} (member : (a, b) ∈ many.edges) :
    (fold.vertex pair a, fold.vertex pair b) ∈ pair.edges := by
  show Keeps fold pair (a, b)
  generalize (a, b) = edge at member
  simp only [Spec.edges, Spec.directEdges, List.mem_append] at member
  rcases member with ((((link | region) | host) | link) | mapping) | site
  · exact linkEdges_fold onto link
  · exact regionEdges_fold onto region
  · have ⟨hasHost, host⟩ := List.mem_ite_nil_right.mp host
    obtain ⟨way, _, peer, isPeer, rfl⟩ := Mode.of_mem_edges host
    have ⟨hasHost, peers⟩ := onto.host hasHost
    have := peers peer isPeer
    cases peer with
    | file => simp [Spec.hostPeers] at isPeer
    | _ => exact keeps (Spec.host_edge hasHost this)
  · exact linkEdges_fold onto link
  · exact mappingEdges_fold onto mapping
  · have kept : edge ∈ pair.edges := List.mem_append_right _ (onto.sites ▸ site)
    obtain ⟨way, _, _, isSite, rfl⟩ := Mode.of_mem_edges site
    obtain ⟨_, _, rfl⟩ := List.mem_map.mp isSite
    exact keeps kept

end Fold
end Difc
