import Difc.Flows.Graph
import Difc.Lemmas.Links

/-! The graph has an edge for each link, right and assumption. -/

namespace Difc
variable {spec : Spec} {way : Direction} {mode : Mode} {domain region : Nat} {link : Link} {place : Place}

def Direction.edge : Direction → Node → Node → Edge
  | .inward, this, other => (other, this)
  | .outward, this, other => (this, other)

/-- The node of the graph that stands for a place. One that is made at run time has none, and the
value for it is never used. -/
def Spec.vertex (spec : Spec) : Place → Node
  | .file path => .file (path.cell spec.cells)
  | place => place.node.getD .host

@[simp] theorem Spec.vertex_actor {actor} : spec.vertex (.actor actor) = actor.node := rfl

theorem Mode.mem_edges {this other others} (moves : mode.moves way) (member : other ∈ others) :
    way.edge this other ∈ mode.edges this others := by
  cases way <;> simp [edges, Direction.edge, *]

@[simp] theorem Mode.both_moves : Mode.both.moves way := by cases way <;> rfl

namespace Spec

theorem mem_cells {path : Path} : path ∈ spec.cells ↔
    path = [] ∨ (∃ domain ∈ spec.domainIds, ∃ link ∈ spec.grantLinks domain, path ∈ link.target.paths) ∨
    path ∈ spec.zonePaths ∨ (∃ claim ∈ spec.claims, path ∈ claim.paths) ∨
    (∃ region ∈ spec.regions, region.file = some path) ∨ ∃ tree ∈ spec.system, tree.root = path := by
  simp [cells, List.mem_eraseDups]

theorem regionFile_mem_cells {path : Path} (h : (spec.region region).file = some path) : path ∈ spec.cells := by
  have : spec.region region ∈ spec.regions := by
    unfold Spec.region at *
    grind
  grind [mem_cells]

theorem vertex_beneath {root path : Path} {holes : List Path} (isCell : root ∈ spec.cells) (above : root <+: path)
    (visible : path.isIn holes = false) : spec.vertex (.file path) ∈ beneath spec.cells root holes := by
  have : path.cell spec.cells ∈ spec.cells := by
    have := Path.cell_mem path spec.cells
    grind [mem_cells]
  simp [vertex, beneath, this, Path.prefix_cell (List.mem_cons_of_mem _ isCell) above,
    Path.not_isIn_of_prefix (Path.cell_prefix ..) visible]

theorem vertex_mem_ends (declared : domain ∈ spec.domainIds) (member : link ∈ spec.grantLinks domain)
    (within : Within spec link.mode link.target place)
    (known : ∀ other serial, place = .actor (.inst other serial) → other ∈ spec.domainIds) :
    spec.vertex place ∈ spec.ends spec.cells link := by
  obtain ⟨mode, target, via⟩ := link
  simp only at within
  cases within with
  | @file root path holes _ above visible noSocket =>
    refine vertex_beneath (mem_cells.mpr (.inr (.inl ⟨_, declared, _, member, by simp [Target.paths]⟩))) above ?_
    simp only [Path.not_isIn_iff] at *
    grind
  | @system tree _ inSystem above =>
    exact List.mem_flatMap.mpr ⟨tree, inSystem, vertex_beneath (by grind [mem_cells]) above rfl⟩
  | domain | net | site | terminal => simp [ends, vertex, Place.node, Actor.node]
  | process | scratch => simp [ends, Actor.node, known _ _ rfl, *]

theorem direct_edge {edge} (member : edge ∈ spec.directEdges) : edge ∈ spec.edges := by simp [edges, member]

theorem link_edge {other} (declared : domain ∈ spec.domainIds) (member : link ∈ spec.links domain)
    (moves : link.mode.moves way) (isEnd : other ∈ spec.ends spec.cells link) :
    way.edge (.domain domain) other ∈ spec.edges := by
  have among (cells isWanted) (wanted : isWanted link.target = true) (isEnd : other ∈ spec.ends cells link) :
      way.edge (.domain domain) other ∈ spec.linkEdges cells isWanted :=
    List.mem_flatMap.mpr ⟨domain, declared, List.mem_flatMap.mpr
      ⟨link, List.mem_filter.mpr ⟨member, wanted⟩, Mode.mem_edges moves isEnd⟩⟩
  cases isDomain : link.target.isDomain
  · simp [edges, among spec.cells (!·.isDomain) (by simp [isDomain]) isEnd]
  · have : other ∈ spec.ends [] link := by
      unfold Target.isDomain at isDomain
      split at isDomain <;> simp_all [ends]
    simp [edges, directEdges, among [] (·.isDomain) isDomain this]

theorem relation_edge {other via} (declared : domain ∈ spec.domainIds)
    (member : ⟨mode, .node (.domain other), via⟩ ∈ spec.relationLinks domain) (moves : mode.moves way) :
    way.edge (.domain domain) (.domain other) ∈ spec.edges :=
  link_edge declared (List.mem_append_right _ member) moves (by simp [ends])

theorem region_edge (declared : domain ∈ spec.domainIds) (known : region ∈ spec.regionIds)
    (right : spec.attainable domain region = .readWrite ∨ way = .inward ∧ spec.attainable domain region ≠ .none) :
    way.edge (.domain domain) (.region region) ∈ spec.edges := by
  have : way.edge (.domain domain) (.region region) ∈ spec.regionEdges := by
    refine List.mem_flatMap.mpr ⟨domain, declared, List.mem_flatMap.mpr ⟨region, known, ?_⟩⟩
    cases h : spec.attainable domain region <;> simp [h] at right
    · exact Mode.mem_edges (right ▸ rfl) (by simp)
    · exact Mode.mem_edges (by simp) (by simp)
  simp [edges, directEdges, this]

theorem mapping_edge {root path} (known : region ∈ spec.regionIds) (file : (spec.region region).file = some root)
    (above : root <+: path) (moves : (if spec.isWritten region then Mode.both else .read).moves way) :
    way.edge (.region region) (spec.vertex (.file path)) ∈ spec.edges := by
  have : way.edge (.region region) (spec.vertex (.file path)) ∈ spec.mappingEdges spec.cells := by
    refine List.mem_flatMap.mpr ⟨region, known, ?_⟩
    rw [file]
    exact Mode.mem_edges moves (vertex_beneath (regionFile_mem_cells file) above rfl)
  simp [edges, this]

theorem site_edge {site} (known : site ∈ spec.siteIds) (plain : (spec.site site).own = none) :
    way.edge .net (.site site) ∈ spec.edges := by
  have : way.edge .net (.site site) ∈ spec.siteEdges := Mode.mem_edges (by simp) (by simp [*])
  simp [edges, this]

theorem host_edge {other} (hasHost : spec.hasHost) (reached : other ∈ spec.hostPeers) :
    way.edge .host other ∈ spec.edges := by
  simp [edges, directEdges, hostEdges, hasHost, Mode.mem_edges Mode.both_moves reached]

end Spec
end Difc
