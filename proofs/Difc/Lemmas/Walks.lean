import Difc.Lemmas.Cells
import Difc.Lemmas.Monitor
import Difc.Machine.Leak

/-! Wherever a run takes a datum, the graph has a walk. -/

namespace Difc
variable {spec : Spec} {m : Monitor} {claim : Claim} {origin place : Place} {way : Direction}

theorem Spec.mem_openEdges {edges edge} :
    edge ∈ spec.openEdges claim edges ↔ edge ∈ edges ∧ spec.isClosed claim edge.1 = false := by
  simp only [openEdges, List.mem_filter, List.mem_eraseDups, decide_eq_true_eq]
  grind

/-- A walk of one edge or more. -/
def Arrives (edges : List Edge) (start stop : Node) : Prop := ∃ last, Walk edges start last ∧ (last, stop) ∈ edges

theorem Spec.mem_arrivals {edges isStart stop} :
    stop ∈ arrivals edges isStart ↔ ∃ start, isStart start ∧ Arrives edges start stop := by
  simp only [arrivals, List.mem_eraseDups, List.mem_map, List.mem_filter, decide_eq_true_eq, mem_closure]
  constructor
  · rintro ⟨edge, ⟨member, start, ⟨_, starts⟩, walk⟩, rfl⟩
    exact ⟨start, starts, _, walk, member⟩
  · rintro ⟨start, starts, last, walk, member⟩
    refine ⟨_, ⟨member, start, ⟨?_, starts⟩, walk⟩, rfl⟩
    induction walk generalizing stop with
    | refl => exact ⟨_, member, rfl⟩
    | step _ edge ih => exact ih edge

/-- How the graph accounts for one use of a place. -/
inductive Counted (spec : Spec) (m : Monitor) (way : Direction) : Place → Place → Prop
  | actor {user place} : Accounted spec m user way place → Counted spec m way (.actor user) place
  | joined {sender receiver} : way = .outward → spec.joins sender.node receiver.node →
    Counted spec m way (.actor sender) (.actor receiver)
  | mapping {region path} : (spec.region region).perInstance = false →
    way.edge (.region region) (spec.vertex (.file path)) ∈ spec.edges → Counted spec m way (.region region) (.file path)
  | network {site} : way.edge .net (.site site) ∈ spec.edges → Counted spec m way .net (.site site)

theorem Uses.counted {user mode} (uses : Uses spec m user mode place) (sound : m.Sound spec) (moves : mode.moves way)
    (hasUser : m.has user) (hasPlace : m.has place) : Counted spec m way user place := by
  have canRun {actor} (h : m.has (.actor actor)) := sound.canRun actor (of_decide_eq_true h)
  cases uses with
  | grant granted grants =>
    have ⟨link, member, moves, within, _⟩ := grants.has_link granted moves
    have declared := (canRun hasUser).1
    have := Spec.link_edge declared (List.mem_append_left _ member) moves
      (Spec.vertex_mem_ends declared member within (sound.known hasPlace))
    generalize link.target = target at within
    cases within <;> exact .actor this
  | handle member regular => exact .actor (sound.accounted _ member way moves regular)
  | child listed => exact .actor (Spec.request_edge (canRun hasUser) (.inr listed))
  | @control controller target listed =>
    cases controller <;> cases target <;> simp [Spec.lists] at listed
    exact .actor (Spec.relation_edge (via := .control) (canRun hasUser).1 (by simpa [Spec.relationLinks]) moves)
  | @delegate giver receiver listed =>
    cases giver <;> cases receiver <;> simp [Spec.lists] at listed
    exact .actor (Spec.relation_edge (via := .delegate) (canRun hasUser).1 (by simpa [Spec.relationLinks]) moves)
  | message passes => exact .joined (by cases way <;> simp_all [Mode.moves]) (Bool.and_eq_true_iff.mp passes).1
  | mapping known file shared => exact .mapping shared (Spec.mapping_edge known file List.prefix_rfl moves)
  | network known plain => exact .network (Spec.site_edge known plain)
  | hostNet | hostSite | hostTerminal =>
    exact .actor (Spec.host_edge (canRun hasUser) (by simp [Spec.hostPeers, Spec.vertex, Place.node, *]))
  | hostRegion known shared => exact .actor ⟨shared, Spec.host_edge (canRun hasUser) (by simp [Spec.hostPeers, *])⟩

section
variable (spec claim origin)

/-- The place is the origin, or the graph leads to it from there through open nodes. -/
def Reached (place : Place) : Prop :=
  place = origin ∨ Arrives (spec.openEdges claim spec.edges) (spec.vertex origin) (spec.vertex place)

/-- The invariant for a datum at a place. Memory that the graph lacks or closes holds only what an
actor has put there. -/
def Explained (m : Monitor) : Place → Prop
  | .made name => ∃ writer, (name, writer) ∈ m.writers ∧ Reached spec claim origin (.actor writer) ∧
    spec.isClosed claim writer.node = false
  | .copy region owner => Reached spec claim origin (.copy region owner) ∧
    (spec.isSource claim (.region region) ∨ Reached spec claim origin (.actor owner))
  | place => Reached spec claim origin place

end

theorem Reached.step {next} (reached : Reached spec claim origin place)
    (isOpen : spec.isClosed claim (spec.vertex place) = false)
    (edge : (spec.vertex place, spec.vertex next) ∈ spec.edges) :
    Reached spec claim origin next := by
  refine .inr ⟨spec.vertex place, ?_, Spec.mem_openEdges.mpr ⟨edge, isOpen⟩⟩
  rcases reached with rfl | ⟨_, walk, last⟩
  · exact .refl
  · exact walk.step last

theorem Reached.join {sender receiver : Actor} (reached : Reached spec claim origin (.actor sender))
    (stated : claim ∈ spec.claims) (isOpen : spec.isClosed claim sender.node = false)
    (joins : spec.joins sender.node receiver.node) : Reached spec claim origin (.actor receiver) := by
  simp [Spec.joins] at joins
  rcases joins with direct | ⟨region, _, ⟨⟨shared, untrusted⟩, first⟩, second⟩
  · exact reached.step isOpen (Spec.direct_edge direct)
  · exact (reached.step (next := .region region) isOpen (Spec.direct_edge first)).step
      (by simp [Spec.isClosed, Spec.vertex, Place.node, shared, untrusted claim stated]) (Spec.direct_edge second)

private theorem actor_isOpen {actor} (sound : m.Sound spec) (has : m.has (.actor actor))
    (untrusted : spec.isTrusted claim actor.node = false) : spec.isClosed claim actor.node = false := by
  have := sound.canRun actor (of_decide_eq_true has)
  cases actor <;> simp_all [Spec.isClosed, Actor.node, Spec.CanRun]

theorem Explained.read {user} (explained : Explained spec claim origin m place) (stated : claim ∈ spec.claims)
    (sound : m.Sound spec) (has : m.has place) (counted : Counted spec m .inward user place)
    (untrusted : place.node.any (spec.isTrusted claim) = false) : Explained spec claim origin m user := by
  have fileIsOpen {path} (h : place = .file path) : spec.isClosed claim (spec.vertex (.file path)) = false := by
    simpa [Spec.isClosed, Spec.vertex, Spec.isTrusted_cell stated, h, Place.node] using untrusted
  cases counted with
  | joined wrongWay => cases wrongWay
  | mapping _ edge => exact Reached.step explained (fileIsOpen rfl) edge
  | network edge => exact Reached.step (next := .net) explained (Bool.or_eq_false_iff.mpr ⟨untrusted, rfl⟩) edge
  | @actor user _ accounted =>
    show Reached spec claim origin (.actor user)
    cases place with
    | actor => exact Reached.step explained (actor_isOpen sound has untrusted) accounted
    | file => exact Reached.step explained (fileIsOpen rfl) accounted
    | net | site | terminal => exact Reached.step explained (Bool.or_eq_false_iff.mpr ⟨untrusted, rfl⟩) accounted
    | region =>
      exact Reached.step explained
        (Bool.or_eq_false_iff.mpr ⟨untrusted, by simp [Spec.vertex, Place.node, accounted.1]⟩)
        accounted.2
    | copy =>
      rcases explained.2 with isSource | returns
      · exact explained.1.step (Bool.or_eq_false_iff.mpr ⟨untrusted, by simp [Spec.vertex, Place.node, isSource]⟩)
          accounted.2
      · exact accounted.1 ▸ returns
    | made =>
      have ⟨writer, wrote, reached, isOpen⟩ := explained
      rcases accounted.2 writer wrote with rfl | joins
      · exact reached
      · exact reached.join stated isOpen joins

theorem Explained.write {user} (explained : Explained spec claim origin m user) (stated : claim ∈ spec.claims)
    (sound : m.Sound spec) (has : m.has user) (counted : Counted spec m .outward user place)
    (untrusted : user.node.any (spec.isTrusted claim) = false) : Explained spec claim origin m place := by
  cases counted with
  | joined _ joins => exact Reached.join explained stated (actor_isOpen sound has untrusted) joins
  | mapping shared edge =>
    exact Reached.step explained (Bool.or_eq_false_iff.mpr ⟨untrusted, by simp [Spec.vertex, Place.node, shared]⟩) edge
  | network edge => exact Reached.step explained (Bool.or_eq_false_iff.mpr ⟨untrusted, rfl⟩) edge
  | @actor user _ accounted =>
    have isOpen := actor_isOpen sound has untrusted
    have reached : Reached spec claim origin (.actor user) := explained
    cases place with
    | actor | file | net | site | terminal => exact reached.step isOpen accounted
    | region => exact reached.step isOpen accounted.2
    | copy => exact ⟨reached.step isOpen accounted.2, .inr (accounted.1 ▸ reached)⟩
    | made => exact ⟨user, accounted.1 rfl, reached, isOpen⟩

theorem Explained.after {request} (explained : Explained spec claim origin m place) :
    Explained spec claim origin (m.after spec request) place := by
  cases place with
  | made name =>
    have ⟨writer, wrote, rest⟩ := explained
    refine ⟨writer, ?_, rest⟩
    cases request <;> simp only [Monitor.after, Monitor.enter, Monitor.relabel, Monitor.hold] <;> grind
  | _ => exact explained

theorem Run.explained {state} (run : Run spec state) (stated : claim ∈ spec.claims) :
    ∀ datum ∈ state.data, datum.origin.node.any (spec.isSource claim) →
      (∀ place ∈ datum.through, place.node.any (spec.isTrusted claim) = false) →
      Explained spec claim datum.origin state.monitor datum.place := by
  induction run with
  | initial => nofun
  | request _ _ _ ih =>
    exact List.forall_mem_map.mpr fun datum member isSource untrusted => (ih datum member isSource untrusted).after
  | arise place _ _ ih =>
    refine List.forall_mem_cons.mpr ⟨fun isSource _ => ?_, ih⟩
    cases place with
    | made => cases isSource
    | copy => exact ⟨.inl rfl, .inl isSource⟩
    | _ => exact .inl rfl
  | @copy m data datum place run member moves ih =>
    refine List.forall_mem_cons.mpr ⟨fun isSource untrusted => ?_, ih⟩
    have ⟨untrusted, earlier⟩ := List.forall_mem_cons.mp untrusted
    have explained := ih datum member isSource earlier
    cases moves with
    | read uses moves hasUser hasPlace =>
      exact explained.read stated run.sound hasPlace (uses.counted run.sound moves hasUser hasPlace) untrusted
    | write uses moves hasUser hasPlace =>
      exact explained.write stated run.sound hasUser (uses.counted run.sound moves hasUser hasPlace) untrusted

/-- The search finds every leak. -/
theorem Spec.Leaks.isBroken (leaks : spec.Leaks claim) (stated : claim ∈ spec.claims) :
    spec.isBroken claim spec.edges := by
  obtain ⟨state, run, ⟨place, origin, _, through, _⟩, member, breaks⟩ := leaks
  simp only [Datum.breaks, Bool.and_eq_true, decide_eq_true_eq, List.all_eq_true, Bool.not_eq_true'] at breaks
  obtain ⟨⟨⟨isSource, forbidden⟩, moved⟩, untrusted⟩ := breaks
  have explained := run.explained stated _ member isSource untrusted
  have reached : Reached spec claim origin place := by
    cases place with
    | made => cases forbidden
    | copy => exact explained.1
    | _ => exact explained
  have arrives := reached.resolve_left moved
  have starts := isSource_vertex stated isSource
  refine List.any_eq_true.mpr ⟨_, mem_arrivals.mpr ⟨_, starts, arrives⟩, isTarget_vertex stated forbidden ?_⟩
  rintro site rfl
  have : spec.vertex origin ≠ .site site := by
    cases origin with
    | actor actor => cases actor <;> nofun
    | _ => simp [vertex, Place.node] <;> grind
  exact mem_arrivals.mpr ⟨_, by simp [starts, this], arrives⟩

end Difc
