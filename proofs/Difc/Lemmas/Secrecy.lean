import Difc.Lemmas.Endpoints
import Difc.Machine.Leak

/-! No move and no request takes a secrecy tag off data, but at an actor that may do that. -/

namespace Difc
variable {spec : Spec} {m : Monitor} {hasPair : Bool} {user place : Place} {mode : Mode} {tag : Tag}

/-- A file is in one of the zones that the verdict on its link is about. -/
theorem Spec.zone_mem {root path : Path} (above : root <+: path) : path.cell spec.zonePaths ∈ spec.zonesOf root := by
  rcases List.prefix_or_prefix_of_prefix (Path.cell_prefix path spec.zonePaths) above with higher | lower
  · simp [zonesOf, Path.cell_eq higher above]
  · rcases List.mem_cons.mp (Path.cell_mem path spec.zonePaths) with top | labelled
    · simp [zonesOf, Path.cell_eq (root := root) (top ▸ List.nil_prefix) above]
    · simp [zonesOf, labelled, lower]

theorem Spec.fileLabels_zone {path : Path} : spec.fileLabels (path.cell spec.zonePaths) = spec.fileLabels path := by
  simp [fileLabels, Path.cell_cell]

/-- The labels of the moment allow what a grant lets an instance do, though the kernel never asks them. -/
theorem Grants.allowed {domain serial resource way} (grants : Grants spec domain resource mode place)
    (granted : resource ∈ (spec.domain domain).grants) (moves : mode.moves way) (sound : m.Sound spec)
    (safe : m.Safe spec)
    (runs : .inst domain serial ∈ m.running) (has : m.has place) (differs : place ≠ .actor (.inst domain serial)) :
    ∃ mode : Mode, mode.moves way ∧ m.allows spec (.inst domain serial) mode place := by
  obtain ⟨⟨mode, target, _⟩, member, moves, within, atLaunch⟩ := grants.has_link granted moves
  refine ⟨mode, moves, ?_⟩
  have ⟨objects, _, instances⟩ := Monitor.grantsAreSafe_iff.mp (safe.grants _ runs)
  have permanent {peer} (isPeer : peer ∈ spec.peers target) : (mode, peer) ∈ spec.permanentPeers domain :=
    Spec.mem_permanentPeers.mpr ⟨_, member, atLaunch, rfl, isPeer⟩
  have object {peer} (isPeer : peer ∈ spec.peers target) := List.all_eq_true.mp objects _ (permanent isPeer)
  have file {path : Path} (isPeer : .file (path.cell spec.zonePaths) ∈ spec.peers target) :
      m.allows spec (.inst domain serial) mode (.file path) := by
    simpa [Monitor.allows, Monitor.party, Spec.party, Spec.fileLabels_zone] using object isPeer
  have peer {other n} (same : place = .actor (.inst other n)) (isPeer : .domain other ∈ spec.peers target) :
      m.allows spec (.inst domain serial) mode place := by
    subst same
    simpa [Monitor.allows, Monitor.party] using
      List.all_eq_true.mp (instances other n (of_decide_eq_true has) (by simpa using differs)).1 _ (permanent isPeer)
  simp only at within
  cases within with
  | file above visible =>
    exact file (by simp [Spec.peers, Spec.zone_mem above, Path.not_isIn_of_prefix (Path.cell_prefix ..) visible])
  | system inSystem above => exact file (List.mem_map_of_mem (List.mem_flatMap.mpr ⟨_, inSystem, Spec.zone_mem above⟩))
  | net | site | terminal => exact object (List.mem_singleton_self _)
  | domain => exact peer rfl (List.mem_singleton_self _)
  | process | scratch => exact peer rfl (List.mem_map_of_mem (sound.known has _ _ rfl))

/-- An actor at one of the two places could take `tag` off. -/
def Monitor.Waived (spec : Spec) (m : Monitor) (tag : Tag) (a b : Place) : Prop :=
  ∃ handler ∈ m.handlers a ++ m.handlers b, handler.declassifies spec tag

/-- What moves from `a` to `b` keeps `tag`, unless that is waived. -/
def Monitor.Keeps (spec : Spec) (m : Monitor) (tag : Tag) (a b : Place) : Prop :=
  tag ∈ m.secrecy spec a → tag ∈ m.secrecy spec b ∨ m.Waived spec tag b a

private theorem declassifier (h : (m.party spec place).Declassifies tag) :
    ∃ handler ∈ m.handlers place, handler.declassifies spec tag := by
  cases place with
  | actor actor =>
    cases actor <;>
      simp_all [Monitor.party, Party.Declassifies, Party.isHost, Party.tags, Monitor.handlers, Handler.declassifies]
  | _ => simp [Monitor.party, Spec.party, Party.Declassifies, Party.isHost, Party.tags, Tags.has] at h

private theorem keeps_of_parties {a b} (keeps : (m.party spec a).Keeps (m.party spec b)) : m.Keeps spec tag a b := by
  intro has
  refine (keeps tag has).imp_right fun waived => ?_
  rcases waived with h | h <;> have ⟨handler, member, h⟩ := declassifier h <;> exact ⟨handler, by simp [member], h⟩

theorem Uses.keeps (uses : Uses spec m user mode place) (verified : spec.verify hasPair) (sound : m.Sound spec)
    (safe : m.Safe spec) (hasUser : m.has user) (hasPlace : m.has place) :
    (mode.moves .inward → m.Keeps spec tag place user) ∧ (mode.moves .outward → m.Keeps spec tag user place) := by
  have allowed {mode : Mode} (h : spec.order.allows (m.party spec user) mode (m.party spec place)) :=
    (Order.allows_keeps h).imp (keeps_of_parties (tag := tag) ∘ ·) (keeps_of_parties (tag := tag) ∘ ·)
  cases uses with
  | @grant domain serial _ _ _ granted grants =>
    by_cases same : place = .actor (.inst domain serial)
    · exact same ▸ ⟨fun _ => .inl, fun _ => .inl⟩
    · have each {way} moves :=
        grants.allowed (way := way) granted moves sound safe (of_decide_eq_true hasUser) hasPlace same
      exact ⟨fun h => have ⟨_, moves, h⟩ := each h; (allowed h).1 moves,
        fun h => have ⟨_, moves, h⟩ := each h; (allowed h).2 moves⟩
  | handle member => exact allowed (safe.handles _ member)
  | child _ h | delegate _ h => exact allowed h
  | message passes => exact allowed (Bool.and_eq_true_iff.mp passes).2
  | @control controller target listed =>
    cases controller <;> cases target <;> simp [Spec.lists] at listed
    simp [Monitor.Keeps, Monitor.Waived, Monitor.handlers, Handler.declassifies, List.ne_nil_of_mem listed]
  | mapping known file =>
    exact allowed (Bool.and_eq_true_iff.mp (Spec.fileLabels_zone ▸ Spec.verified_mapping verified known file)).2
  | network _ plain => simp +contextual [Monitor.Keeps, Monitor.secrecy, Monitor.party, Spec.party, plain]
  | hostNet | hostSite | hostTerminal | hostRegion => exact allowed rfl

/-- The place has been there at some time, so nothing new can come to have its name. -/
def Monitor.Knows (m : Monitor) : Place → Prop
  | .actor actor => actor ∈ m.started
  | .made name => name ∈ m.made
  | _ => True

theorem Monitor.Sound.knows (sound : m.Sound spec) (has : m.has place) : m.Knows place := by
  cases place <;> simp_all [Monitor.Knows, Monitor.has, sound.started]

theorem Monitor.Knows.after {request} (knows : m.Knows place) : (m.after spec request).Knows place := by
  cases request <;> cases place <;> simp only [Monitor.after, enter, relabel, hold, Knows] at * <;> grind

private theorem secrecy_relabel {actor next} (has : tag ∈ m.secrecy spec place) :
    tag ∈ (m.relabel actor next).secrecy spec place ∨
    place = .actor actor ∧ actor ≠ .host ∧ tag ∈ (m.subject actor).tags.label.secrecy ∧
      tag ∉ next.tags.label.secrecy := by
  by_cases same : place = .actor actor
  · subst same
    cases actor <;> simp_all [Monitor.secrecy, Monitor.party, Monitor.relabel, Party.tags, Decidable.em]
  · exact .inl (by rwa [Monitor.secrecy, Monitor.party_relabel same])

theorem Monitor.after_keeps {request} (permits : m.permits spec request) (knows : m.Knows place)
    (has : tag ∈ m.secrecy spec place) :
    tag ∈ (m.after spec request).secrecy spec place ∨
    ∃ actor target, request.relabels = some (actor, target) ∧ place = .actor target ∧
      Handler.declassifies (actor, m.subject actor) spec tag := by
  cases request <;> simp only [Monitor.permits, Bool.and_eq_true, Bool.or_eq_true, decide_eq_true_eq] at permits
  case start | spawn => exact .inl ((secrecy_relabel has).resolve_right (by grind [Knows]))
  case drop | pass | createTag | createCategory =>
    exact .inl ((secrecy_relabel has).resolve_right fun ⟨_, _, had, lost⟩ => lost had)
  case exit | openFile | map | mapMade => exact .inl has
  case call => exact .inl (by simp only [after]; split <;> exact has)
  case createRegion name _ =>
    cases place with
    | made other =>
      have : other ≠ name := fun same => permits.1.2 (same ▸ knows)
      exact .inl (by simpa [secrecy, party, after, this] using has)
    | actor actor => cases actor <;> exact .inl has
    | _ => exact .inl has
  case setLabel actor label =>
    refine (secrecy_relabel has).imp_right fun ⟨same, _, had, lost⟩ => ⟨actor, actor, rfl, same, ?_⟩
    cases actor <;> grind [Handler.declassifies, Tags.mayBecome]
  case assign controller target _ _ =>
    refine (secrecy_relabel has).imp_right fun ⟨same, _⟩ => ⟨controller, target, rfl, same, ?_⟩
    cases controller <;> cases target <;> grind [Handler.declassifies, Spec.lists]

theorem Run.keeps {state} (run : Run spec state) (verified : spec.verify hasPair) :
    ∀ datum ∈ state.data, state.monitor.Knows datum.place ∧ (tag ∈ datum.secrecy →
      tag ∈ state.monitor.secrecy spec datum.place ∨ ∃ handler ∈ datum.handlers, handler.declassifies spec tag) := by
  induction run with
  | initial => nofun
  | @request m _ request _ permits ih =>
    refine List.forall_mem_map.mpr fun datum member => ?_
    have ⟨knows, kept⟩ := ih datum member
    refine ⟨knows.after, fun had => ?_⟩
    rcases kept had with has | ⟨handler, member, waives⟩
    · refine (Monitor.after_keeps permits knows has).imp_right fun ⟨actor, target, relabels, same, waives⟩ => ?_
      exact ⟨_, by simp [Datum.after, relabels, same, Monitor.handlers], waives⟩
    · exact .inr ⟨handler, List.mem_append_right _ member, waives⟩
  | arise _ run has ih => exact List.forall_mem_cons.mpr ⟨⟨run.sound.knows has, .inl⟩, ih⟩
  | @copy m _ datum place run member moves ih =>
    have ⟨has, keeps⟩ : m.has place ∧ m.Keeps spec tag datum.place place := by
      cases moves with
      | read uses moves user place =>
        exact ⟨user, (uses.keeps verified run.sound (run.safe verified) user place).1 moves⟩
      | write uses moves user place =>
        exact ⟨place, (uses.keeps verified run.sound (run.safe verified) user place).2 moves⟩
    refine List.forall_mem_cons.mpr ⟨⟨run.sound.knows has, fun had => ?_⟩, ih⟩
    rcases (ih datum member).2 had with has | ⟨handler, member, waives⟩
    · exact (keeps has).imp_right fun ⟨handler, member, waives⟩ => ⟨handler, List.mem_append_left _ member, waives⟩
    · exact .inr ⟨handler, List.mem_append_right _ member, waives⟩

end Difc
