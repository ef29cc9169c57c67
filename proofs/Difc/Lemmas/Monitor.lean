import Difc.Flows.Verify
import Difc.Lemmas.Edges
import Difc.Machine.Run

/-! Whatever the monitor has started or handed out, the graph has counted on. This holds for any
`Spec`, verified or not. -/

namespace Difc
variable {spec : Spec} {m : Monitor} {actor : Actor} {place : Place} {way : Direction}

def Spec.CanRun (spec : Spec) : Actor → Prop
  | .host => spec.hasHost
  | .inst domain _ => domain ∈ spec.domainIds ∧ domain ∈ spec.startable

/-- The graph accounts for `user` moving data one way with a place. -/
def Accounted (spec : Spec) (m : Monitor) (user : Actor) (way : Direction) : Place → Prop
  | .made name => (way = .outward → (name, user) ∈ m.writers) ∧
    ∀ writer, (name, writer) ∈ m.writers → writer = user ∨ spec.joins writer.node user.node
  | .copy region owner => owner = user ∧ way.edge user.node (.region region) ∈ spec.edges
  | .region region => (spec.region region).perInstance = false ∧ way.edge user.node (.region region) ∈ spec.edges
  | place => way.edge user.node (spec.vertex place) ∈ spec.edges

structure Monitor.Sound (spec : Spec) (m : Monitor) : Prop where
  started : ∀ actor ∈ m.running, actor ∈ m.started
  canRun : ∀ actor ∈ m.running, spec.CanRun actor
  live : ∀ handle ∈ m.handles, handle.holder ∈ m.running ∧ m.has handle.place ∧
    ∀ region owner, handle.place = .copy region owner → owner = handle.holder
  accounted : ∀ handle ∈ m.handles, ∀ way, handle.mode.moves way → spec.holdsData handle.place →
    Accounted spec m handle.holder way handle.place

theorem Spec.spawn_startable {domain} (parent : spec.CanRun actor)
    (listed : domain ∈ (spec.requests actor.domain).spawns) :
    domain ∈ spec.startable := by
  cases actor with
  | host => exact mem_closure.mpr ⟨domain, List.mem_append_right _ listed, .refl⟩
  | inst own _ =>
    have ⟨first, start, walk⟩ := mem_closure.mp parent.2
    exact mem_closure.mpr ⟨first, start, walk.step (List.mem_flatMap.mpr ⟨own, parent.1, List.mem_map_of_mem listed⟩)⟩

/-- A caller or a parent has edges both ways with the other domain. -/
theorem Spec.request_edge {other} (canRun : spec.CanRun actor)
    (listed : other ∈ spec.callees actor.domain ∨ other ∈ (spec.requests actor.domain).spawns) :
    way.edge actor.node (.domain other) ∈ spec.edges := by
  cases actor with
  | host => exact host_edge canRun (by simpa [hostPeers, Actor.domain, requests] using listed)
  | inst own _ =>
    rcases listed with listed | listed
    · exact relation_edge (via := .call) canRun.1 (by simpa [relationLinks, Actor.domain] using listed) Mode.both_moves
    · exact relation_edge (via := .spawn) canRun.1 (by simpa [relationLinks, Actor.domain, requests] using listed)
        Mode.both_moves

theorem Mode.ofHandle_moves {writes} (moves : (Mode.ofHandle writes).moves way) : writes ∨ way = .inward := by
  cases writes <;> cases way <;> simp_all [ofHandle, Mode.moves]

namespace Monitor.Sound

theorem initial : (Monitor.initial spec).Sound spec := by
  constructor <;> simp +contextual [Monitor.initial, Spec.CanRun]

/-- The labels play no part. -/
private theorem relabel (sound : m.Sound spec) {subject minted} : Sound spec { m with subject, mintedTags := minted } :=
  ⟨sound.started, sound.canRun, sound.live, sound.accounted⟩

private theorem enter (sound : m.Sound spec) {subject} (canRun : spec.CanRun actor) :
    (m.enter actor subject).Sound spec where
  started := by grind [Monitor.enter, sound.started]
  canRun := by grind [Monitor.enter, sound.canRun]
  live handle member := by
    have ⟨runs, has, own⟩ := sound.live handle member
    refine ⟨List.mem_cons_of_mem _ runs, ?_, own⟩
    cases h : handle.place <;> simp_all [Monitor.has, Monitor.enter, Monitor.relabel]
  accounted := sound.accounted

private theorem hold (sound : m.Sound spec) {mode} (runs : actor ∈ m.running) (has : m.has place)
    (own : ∀ region owner, place = .copy region owner → owner = actor)
    (accounted : ∀ way, Mode.moves mode way → spec.holdsData place → Accounted spec m actor way place) :
    (m.hold ⟨actor, mode, place⟩).Sound spec :=
  ⟨sound.started, sound.canRun, List.forall_mem_cons.mpr ⟨⟨runs, has, own⟩, sound.live⟩,
    List.forall_mem_cons.mpr ⟨accounted, sound.accounted⟩⟩

private theorem exit (sound : m.Sound spec) : (m.after spec (.exit actor)).Sound spec where
  started other member := sound.started other (List.mem_filter.mp member).1
  canRun other member := sound.canRun other (List.mem_filter.mp member).1
  live handle member := by
    have ⟨member, kept⟩ := List.mem_filter.mp member
    have := sound.live handle member
    cases h : handle.place <;> simp_all [Monitor.has, after]
  accounted handle member := sound.accounted handle (List.mem_filter.mp member).1

private theorem call (sound : m.Sound spec) {callee entry} (permits : m.permits spec (.call actor callee entry)) :
    (m.hold ⟨actor, .both, .actor callee⟩).Sound spec := by
  simp only [Monitor.permits, Bool.and_eq_true, decide_eq_true_eq] at permits
  obtain ⟨⟨⟨runs, calleeRuns⟩, admits⟩, _⟩ := permits
  refine sound.hold runs (by simpa [has]) nofun fun way _ _ => ?_
  cases callee with
  | host => cases admits
  | inst other _ =>
    have admits : spec.admits actor.domain other entry := admits
    have : entry < (spec.domain other).gates.length := by grind [Spec.admits]
    exact Spec.request_edge (sound.canRun _ runs) <| .inl <| List.mem_filter.mpr
      ⟨(sound.canRun _ calleeRuns).1, List.any_eq_true.mpr ⟨entry, List.mem_range.mpr this, admits⟩⟩

private theorem openFile (sound : m.Sound spec) {path writes} (permits : m.permits spec (.openFile actor path writes)) :
    (m.after spec (.openFile actor path writes)).Sound spec := by
  simp only [Monitor.permits, Bool.and_eq_true, decide_eq_true_eq] at permits
  obtain ⟨⟨runs, _⟩, granted⟩ := permits
  refine sound.hold runs rfl nofun fun way moves regular => ?_
  cases actor with
  | host => cases granted
  | inst domain _ =>
    simp [Actor.domain, Spec.holdsData] at granted regular
    obtain ⟨files, granted, ⟨_, covers⟩, permission⟩ := granted
    have ⟨link, member, sameMode, within⟩ := Spec.onRequest_has_link granted covers regular.1 regular.2
    have declared := (sound.canRun _ runs).1
    refine Spec.link_edge declared (List.mem_append_left _ member) ?_
      (Spec.vertex_mem_ends declared member within nofun)
    have := Mode.ofHandle_moves moves
    cases h : files.permission <;> cases way <;> simp_all [Permission.mode, Mode.moves]

private theorem map (sound : m.Sound spec) {region writes} (permits : m.permits spec (.map actor region writes)) :
    (m.after spec (.map actor region writes)).Sound spec := by
  simp only [Monitor.permits, Bool.and_eq_true, decide_eq_true_eq] at permits
  obtain ⟨⟨⟨runs, known⟩, _⟩, right⟩ := permits
  have canRun := sound.canRun _ runs
  refine sound.hold runs (by grind [Spec.memory, has]) (by grind [Spec.memory]) fun way moves _ => ?_
  have := Mode.ofHandle_moves moves
  have : way.edge actor.node (.region region) ∈ spec.edges := by
    cases actor with
    | host => exact Spec.host_edge canRun (by simp [Spec.hostPeers]; grind [Spec.maxRight])
    | inst => exact Spec.region_edge canRun.1 known (by grind [Spec.maxRight])
  unfold Spec.memory
  split <;> simp_all [Accounted]

private theorem createRegion (sound : m.Sound spec) {name labels} (fresh : name ∉ m.made) :
    (m.after spec (.createRegion actor name labels)).Sound spec where
  started := sound.started
  canRun := sound.canRun
  live handle member := by
    have := sound.live handle member
    cases h : handle.place <;> simp_all [has, after]
  accounted handle member way moves regular := by
    have has := (sound.live handle member).2.1
    have old := sound.accounted handle member way moves regular
    cases h : handle.place <;> simp only [h, Accounted, after, Monitor.has] at old has ⊢ <;> grind

private theorem mapMade (sound : m.Sound spec) {name writes} (permits : m.permits spec (.mapMade actor name writes)) :
    (m.after spec (.mapMade actor name writes)).Sound spec := by
  simp [Monitor.permits] at permits
  obtain ⟨⟨⟨⟨runs, made⟩, _⟩, writers⟩, readers⟩ := permits
  refine ⟨sound.started, sound.canRun, List.forall_mem_cons.mpr ⟨⟨runs, decide_eq_true made, nofun⟩, sound.live⟩,
    List.forall_mem_cons.mpr ⟨fun way moves _ => ?_, fun handle member way moves regular => ?_⟩⟩
  · have := Mode.ofHandle_moves moves
    simp only [Accounted, after]
    grind
  · have old := sound.accounted handle member way moves regular
    cases h : handle.place <;> simp only [h, Accounted, after] at old ⊢ <;> grind

theorem after (sound : m.Sound spec) {request} (permits : m.permits spec request) :
    (m.after spec request).Sound spec := by
  cases request with
  | start domain =>
    simp [Monitor.permits] at permits
    exact sound.enter ⟨permits.1.1, mem_closure.mpr ⟨domain, by simp [permits], .refl⟩⟩
  | spawn parent =>
    simp only [Monitor.permits, Bool.and_eq_true, decide_eq_true_eq] at permits
    obtain ⟨⟨⟨⟨⟨runs, declared⟩, _⟩, listed⟩, _⟩, _⟩ := permits
    exact sound.enter ⟨declared, Spec.spawn_startable (sound.canRun _ runs) listed⟩
  | exit => exact sound.exit
  | setLabel | drop | pass | assign | createTag | createCategory => exact sound.relabel
  | call =>
    simp only [Monitor.after]
    split
    · exact sound
    · exact sound.call permits
  | openFile => exact sound.openFile permits
  | map => exact sound.map permits
  | createRegion => exact sound.createRegion (by simp_all [Monitor.permits])
  | mapMade => exact sound.mapMade permits

theorem known (sound : m.Sound spec) (has : m.has place) :
    ∀ domain serial, place = .actor (.inst domain serial) → domain ∈ spec.domainIds := by
  rintro _ _ rfl
  exact (sound.canRun _ (of_decide_eq_true has)).1

end Monitor.Sound

theorem Run.sound {state} (run : Run spec state) : state.monitor.Sound spec := by
  induction run with
  | initial => exact .initial
  | request _ _ permits ih => exact ih.after permits
  | arise _ _ _ ih | copy _ _ _ _ ih => exact ih

end Difc
