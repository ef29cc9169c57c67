import Difc.Lemmas.Labels
import Difc.Lemmas.Monitor
import Difc.Lemmas.Verify

/-! In a run of a verified `Spec`, the labels of the moment allow all that the kernel still honours.
`verify` establishes that at launch, and the endpoint rule preserves it. -/

namespace Difc
variable {spec : Spec} {m : Monitor} {actor : Actor} {domain other serial : Nat} {this that next : Subject}
    {hasPair : Bool}

def Spec.Compatible (spec : Spec) (domain : Nat) (this : Subject) (other : Nat) (that : Subject) : Prop :=
  spec.peerIsSafe domain this other that ∧ spec.peerIsSafe other that domain this

theorem Monitor.grantsAreSafe_iff : m.grantsAreSafe spec (.inst domain serial) this ↔
    spec.objectsAreSafe domain this ∧
    (∀ other ∈ spec.domainIds, spec.Compatible domain this other (spec.declared other)) ∧
    ∀ other n, .inst other n ∈ m.running → Actor.inst other n ≠ .inst domain serial →
      spec.Compatible domain this other (m.subject (.inst other n)) := by
  simp only [grantsAreSafe, Actor.domain, Option.all_some, Bool.and_eq_true, List.all_eq_true, others,
    List.forall_mem_append, List.forall_mem_map, List.forall_mem_filterMap, List.mem_filter, decide_eq_true_eq]
  refine and_congr_right fun _ => and_congr_right fun _ => ⟨fun h other n runs differs => ?_, ?_⟩
  · exact h _ ⟨runs, differs⟩ _ rfl
  · rintro h (_ | ⟨other, n⟩) ⟨runs, differs⟩ _ ⟨⟩
    exact h other n runs differs

theorem Spec.mem_permanentPeers {mode peer} : (mode, peer) ∈ spec.permanentPeers domain ↔
    ∃ link ∈ spec.grantLinks domain, link.onRequest = false ∧ link.mode = mode ∧ peer ∈ spec.peers link.target := by
  simp [permanentPeers]
  grind

theorem Spec.verified_peer {mode peer} (verified : spec.verify hasPair) (declared : domain ∈ spec.domainIds)
    (member : (mode, peer) ∈ spec.permanentPeers domain) :
    spec.order.allows (.subject (spec.declared domain)) mode (spec.party peer) := by
  obtain ⟨link, granted, atLaunch, rfl, isPeer⟩ := mem_permanentPeers.mp member
  have := verified_link verified declared granted atLaunch isPeer
  simp only [judge, grantLinks_via granted, Bool.and_eq_true] at this
  exact this.1

private theorem Spec.verified_peerIsSafe (verified : spec.verify hasPair) (declared : domain ∈ spec.domainIds) :
    spec.peerIsSafe domain (spec.declared domain) other (spec.declared other) :=
  List.all_eq_true.mpr fun (_, peer) member => by
    have := verified_peer verified declared member
    grind [party]

private theorem Spec.peerIsSafe_mono {this' that'} (ours : this.Within this') (theirs : that.Within that')
    (safe : spec.peerIsSafe domain this other that) : spec.peerIsSafe domain this' other that' := by
  simp only [peerIsSafe, List.all_eq_true, Bool.or_eq_true] at *
  exact fun link member => (safe link member).imp_right (Order.allows_mono (.subject ours) (.subject theirs))

private theorem Monitor.grantsAreSafe_mono (within : this.Within next) (safe : m.grantsAreSafe spec actor this) :
    m.grantsAreSafe spec actor next := by
  cases actor with
  | host => rfl
  | inst domain serial =>
    have grows {other that} (h : spec.Compatible domain this other that) : spec.Compatible domain next other that :=
      ⟨Spec.peerIsSafe_mono within (.refl _) h.1, Spec.peerIsSafe_mono (.refl _) within h.2⟩
    have ⟨objects, later, now⟩ := grantsAreSafe_iff.mp safe
    refine grantsAreSafe_iff.mpr ⟨?_, fun _ h => grows (later _ h), fun _ _ h h' => grows (now _ _ h h')⟩
    simp only [Spec.objectsAreSafe, List.all_eq_true, Bool.or_eq_true] at objects ⊢
    exact fun link member => (objects link member).imp_right (Order.allows_mono (.subject within) .refl)

theorem Subject.within_gain {categories capabilities} : this.Within (this.gain categories capabilities) := by
  refine ⟨rfl, rfl, rfl, ?_, ?_⟩ <;> grind [gain, Categories.waives, Tags.has]

theorem Monitor.party_relabel {place} (differs : place ≠ .actor actor) :
    (m.relabel actor next).party spec place = m.party spec place := by
  cases place with
  | actor other => cases other <;> grind [party, relabel]
  | _ => rfl

theorem Monitor.party_within {place} (within : (m.subject actor).Within next) :
    (m.party spec place).Within ((m.relabel actor next).party spec place) := by
  by_cases same : place = .actor actor
  · subst same
    cases actor with
    | host => exact .refl
    | inst => simpa [party, relabel] using Party.Within.subject within
  · exact party_relabel same ▸ .refl

structure Monitor.Safe (spec : Spec) (m : Monitor) : Prop where
  grants : ∀ actor ∈ m.running, m.grantsAreSafe spec actor (m.subject actor)
  handles : ∀ handle ∈ m.handles, m.allows spec handle.holder handle.mode handle.place

namespace Monitor.Safe

theorem initial : (Monitor.initial spec).Safe spec := by
  constructor <;> simp +contextual [Monitor.initial, grantsAreSafe, Actor.domain]

private theorem grants_update (safe : m.Safe spec) (checked : m.grantsAreSafe spec actor next) {m' : Monitor}
    (subject : m'.subject = (m.relabel actor next).subject)
    (running : ∀ other ∈ m'.running, other = actor ∨ other ∈ m.running) :
    ∀ other ∈ m'.running, m'.grantsAreSafe spec other (m'.subject other) := by
  rintro (_ | ⟨domain, serial⟩) runs
  · rfl
  simp only [grantsAreSafe_iff, subject, relabel]
  by_cases same : .inst domain serial = actor
  · subst same
    have := grantsAreSafe_iff.mp checked
    grind
  · have runs := (running _ runs).resolve_left same
    have ⟨objects, later, now⟩ := grantsAreSafe_iff.mp (safe.grants _ runs)
    simp only [same, if_false]
    refine ⟨objects, later, fun other n otherRuns differs => ?_⟩
    split
    next changed =>
      subst changed
      exact ((grantsAreSafe_iff.mp checked).2.2 _ _ runs same).symm
    next unchanged => exact now _ _ ((running _ otherRuns).resolve_left unchanged) differs

/-- A new instance with its declared labels is safe, since every change was held against those. -/
private theorem declared (safe : m.Safe spec) (verified : spec.verify hasPair) (known : domain ∈ spec.domainIds) :
    m.grantsAreSafe spec (.inst domain serial) (spec.declared domain) :=
  grantsAreSafe_iff.mpr ⟨
    List.all_eq_true.mpr fun _ member => Bool.or_eq_true_iff.mpr (.inr (Spec.verified_peer verified known member)),
    fun _ other => ⟨Spec.verified_peerIsSafe verified known, Spec.verified_peerIsSafe verified other⟩,
    fun _ _ runs _ => ((grantsAreSafe_iff.mp (safe.grants _ runs)).2.1 _ known).symm⟩

private theorem enter (safe : m.Safe spec) (sound : m.Sound spec) (fresh : actor ∉ m.started)
    (checked : m.grantsAreSafe spec actor next) : (m.enter actor next).Safe spec where
  grants := safe.grants_update checked rfl fun _ => List.mem_cons.mp
  handles handle member := by
    have ⟨runs, has, _⟩ := sound.live handle member
    have := sound.started
    show (m.relabel actor next).allows spec _ _ _
    rw [allows, party_relabel (by grind), party_relabel (by grind [Monitor.has])]
    exact safe.handles handle member

private theorem change (safe : m.Safe spec) (checked : m.staysSafe spec actor next) :
    (m.relabel actor next).Safe spec := by
  simp only [staysSafe, Bool.and_eq_true, List.all_eq_true, Bool.or_eq_true, decide_eq_true_eq] at checked
  refine ⟨safe.grants_update checked.1.2 rfl fun _ => .inr, fun handle member => ?_⟩
  rcases checked.2 handle member with ⟨holder, place⟩ | allowed
  · rw [allows, party_relabel (by simpa), party_relabel place]
    exact safe.handles handle member
  · exact allowed

private theorem gain (safe : m.Safe spec) (runs : actor ∈ m.running) {categories capabilities} :
    (m.relabel actor ((m.subject actor).gain categories capabilities)).Safe spec where
  grants := safe.grants_update (grantsAreSafe_mono Subject.within_gain (safe.grants _ runs)) rfl fun _ => .inr
  handles handle member :=
    Order.allows_mono (party_within Subject.within_gain) (party_within Subject.within_gain) (safe.handles handle member)

private theorem hold (safe : m.Safe spec) {mode place} (allowed : m.allows spec actor mode place) :
    (m.hold ⟨actor, mode, place⟩).Safe spec :=
  ⟨safe.grants, List.forall_mem_cons.mpr ⟨allowed, safe.handles⟩⟩

private theorem exit (safe : m.Safe spec) : (m.after spec (.exit actor)).Safe spec where
  grants
    | .host, _ => rfl
    | .inst .., runs =>
      have ⟨objects, later, now⟩ := grantsAreSafe_iff.mp (safe.grants _ (List.mem_filter.mp runs).1)
      grantsAreSafe_iff.mpr ⟨objects, later, fun _ _ runs => now _ _ (List.mem_filter.mp runs).1⟩
  handles handle member := safe.handles handle (List.mem_filter.mp member).1

private theorem createRegion (safe : m.Safe spec) (sound : m.Sound spec) {name labels} (fresh : name ∉ m.made) :
    (m.after spec (.createRegion actor name labels)).Safe spec where
  grants := safe.grants
  handles handle member := by
    have same (place) (has : m.has place) :
      (m.after spec (.createRegion actor name labels)).party spec place = m.party spec place := by
      cases place with
      | made => grind [party, Monitor.after, Monitor.has]
      | actor other => cases other <;> rfl
      | _ => rfl
    have ⟨runs, has, _⟩ := sound.live handle member
    rw [allows, same _ has, same (.actor _) (decide_eq_true runs)]
    exact safe.handles handle member

theorem after (safe : m.Safe spec) (sound : m.Sound spec) (verified : spec.verify hasPair) {request}
    (permits : m.permits spec request) : (m.after spec request).Safe spec := by
  cases request <;> simp only [Monitor.permits, Bool.and_eq_true, Bool.or_eq_true, decide_eq_true_eq] at permits
  case start => exact safe.enter sound permits.2 (safe.declared verified permits.1.1)
  case spawn categories _ capabilities =>
    obtain ⟨⟨⟨⟨⟨_, known⟩, fresh⟩, _⟩, _⟩, ⟨noCategories, noTags⟩ | checked⟩ := permits
    · refine safe.enter sound fresh (grantsAreSafe_mono ?_ (safe.declared verified known))
      simpa [Subject.extend, Subject.gain, noCategories, noTags, Label.union] using
        Subject.within_gain (categories := categories.owns) (capabilities := capabilities)
    · exact safe.enter sound fresh checked
  case exit => exact safe.exit
  case setLabel | drop | assign => exact safe.change permits.2
  case pass => exact safe.gain permits.1.1.2
  case createTag => exact ⟨(safe.gain permits.1.1).grants, (safe.gain permits.1.1).handles⟩
  case createCategory => exact safe.gain permits
  case call =>
    simp only [Monitor.after]
    split
    · exact safe
    · exact safe.hold permits.2
  case openFile | map => exact safe.hold permits.1.2
  case createRegion => exact safe.createRegion sound permits.1.2
  case mapMade => exact ⟨safe.grants, (safe.hold permits.1.1.2).handles⟩

end Monitor.Safe

theorem Run.safe {state} (run : Run spec state) (verified : spec.verify hasPair) : state.monitor.Safe spec := by
  induction run with
  | initial => exact .initial
  | request _ run permits ih => exact ih.after run.sound verified permits
  | arise _ _ _ ih | copy _ _ _ _ ih => exact ih

end Difc
