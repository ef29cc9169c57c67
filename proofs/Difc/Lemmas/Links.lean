import Difc.Flows.Links
import Difc.Lemmas.Paths
import Difc.Machine.Kernel

/-! The links miss nothing that the kernel allows. -/

namespace Difc
variable {spec : Spec} {tree : Subtree} {hidden holes : List Path} {path : Path} {mode : Mode} {place : Place}

/-- The place is a part of a link's target. -/
inductive Within (spec : Spec) (mode : Mode) : Target → Place → Prop
  | file {root path : Path} {holes : List Path} {onRequest : Bool} : root <+: path → path.isIn holes = false →
    (mode.moves .outward ∨ path.isIn spec.sockets = false) → Within spec mode (.path root holes onRequest) (.file path)
  | system {tree : Subtree} {path : Path} :
    tree ∈ spec.system → tree.root <+: path → Within spec mode .system (.file path)
  | domain {domain serial} : Within spec mode (.node (.domain domain)) (.actor (.inst domain serial))
  | net : Within spec mode (.node .net) .net
  | site {site} : Within spec mode (.node (.site site)) (.site site)
  | terminal : Within spec mode (.node .terminal) .terminal
  | process {domain serial} : Within spec mode .processes (.actor (.inst domain serial))
  | scratch {domain serial} : .scratch ∈ (spec.domain domain).grants →
    Within spec mode .scratch (.actor (.inst domain serial))

/-- One of `targets`, which is judged at launch, includes the place. -/
def Includes (spec : Spec) (mode : Mode) (targets : List Target) (place : Place) : Prop :=
  ∃ target ∈ targets, Within spec mode target place ∧ Link.onRequest { mode, target } = false

theorem Subtree.covers_iff : tree.covers path ↔ tree.root <+: path ∧ path.isIn tree.holes = false := by
  simp [covers]

theorem Path.isUnder_iff {folder test} :
    isUnder folder test path ↔ ∃ name rest, path = folder :: name :: rest ∧ test name := by
  match path with
  | [] | [_] => simp [isUnder]
  | top :: name :: rest =>
    simp only [isUnder, Bool.and_eq_true, decide_eq_true_eq]
    exact ⟨fun ⟨same, passes⟩ => ⟨name, rest, same ▸ rfl, passes⟩, by grind⟩

theorem Path.widen_prefix (path : Path) : path.widen <+: path := by
  unfold widen
  split <;> simp

/-- What lies above a path in an entry of `folder` is `/`, `folder`, or in that entry too. -/
private theorem above_entry {root : Path} {folder test} (above : root <+: path) (h : path.isUnder folder test) :
    root = [] ∨ root = [folder] ∨ (root.isUnder folder test ∧ [folder] <+: root) := by
  obtain ⟨name, rest, rfl, passes⟩ := Path.isUnder_iff.mp h
  match root with
  | [] => simp
  | [_] | _ :: _ :: _ => simp_all [Path.isUnder]

private theorem not_inert {root : Path} (above : root <+: path) (h : path.isIn inertDevices = false) :
    root ∉ inertDevices :=
  fun member => Path.not_isIn_iff.mp h root member above

/-- What a grant gives is beneath its widened root, and in no hole that the proof counts on. -/
theorem Gives.beneath_widened (gives : Gives tree hidden path)
    (sure : ∀ hole ∈ holes, hole ∈ hidden ∧ hole ∈ tree.sureHoles) :
    tree.root ∉ inertDevices ∧ tree.root.widen <+: path ∧ path.isIn holes = false := by
  cases gives with
  | beneath above visible real =>
    refine ⟨not_inert above real, (Path.widen_prefix _).trans above, ?_⟩
    rw [Path.not_isIn_iff] at *
    grind
  | @onDisk disk _ covers isDisk real outside =>
    have ⟨above, visible⟩ := Subtree.covers_iff.mp covers
    have inDev : ["dev"] <+: disk := by
      obtain ⟨_, _, rfl, _⟩ := Path.isUnder_iff.mp isDisk
      simp
    have shape := above_entry above isDisk
    refine ⟨not_inert above real, ?_, Path.not_isIn_iff.mpr fun hole member inside => ?_⟩
    · rcases shape with h | h | ⟨h, _⟩ <;> simp [Path.widen, h]
    · have isSure := (sure hole member).2
      have devVisible := Path.not_isIn_of_prefix inDev visible
      rcases shape with h | h | ⟨_, h⟩
      · simp [Subtree.sureHoles, Subtree.covers, h, devVisible] at isSure
      · simp [Subtree.sureHoles, Subtree.covers, h, devVisible] at isSure
      · have : hole ∈ tree.holes := by grind [Subtree.sureHoles]
        obtain ⟨rest, _, rfl⟩ := List.mem_map.mp this
        exact outside (h.trans ((List.prefix_append ..).trans inside))

theorem Opens.included (opens : Opens spec tree hidden mode place)
    (sure : ∀ hole ∈ holes, hole ∈ hidden ∧ hole ∈ tree.sureHoles) :
    Includes spec mode (spec.pathTargets tree.root holes) place := by
  cases opens with
  | file gives noSocket =>
    have ⟨real, above, visible⟩ := gives.beneath_widened sure
    exact ⟨.path tree.root.widen holes false, by simp [Spec.pathTargets, real], .file above visible noSocket, rfl⟩
  | @terminal path gives isTerminal =>
    have ⟨real, above, visible⟩ := gives.beneath_widened sure
    obtain ⟨device, member, inside⟩ := Path.isIn_iff.mp isTerminal
    have inDev : ["dev"] <+: device := by
      obtain ⟨_, _, rfl⟩ := List.mem_map.mp member
      simp
    have overlaps : ∃ it ∈ terminalDevices, it <+: tree.root.widen ∨ tree.root.widen <+: it :=
      ⟨device, member, List.prefix_or_prefix_of_prefix inside above⟩
    have := Path.not_isIn_of_prefix (inDev.trans inside) visible
    exact ⟨.node .terminal, by simp [Spec.pathTargets, real, this, overlaps], .terminal, rfl⟩
  | @process path _ _ gives isEntry =>
    have ⟨real, above, visible⟩ := gives.beneath_widened sure
    have inProc : ["proc"] <+: path := by
      obtain ⟨_, _, rfl, _⟩ := Path.isUnder_iff.mp isEntry
      simp
    have overlaps : tree.root.widen <+: ["proc"] ∨ tree.root.isUnder "proc" isProcess := by
      rcases above_entry above isEntry with h | h | ⟨h, _⟩
      · simp [h]
      · simp [h]
      · unfold Path.widen at h
        split at h
        · simp [Path.isUnder] at h
        · exact .inr h
    have := Path.not_isIn_of_prefix inProc visible
    exact ⟨.processes, by simp [Spec.pathTargets, real, this, overlaps], .process, rfl⟩
  | scratch isBase gives hasScratch =>
    have ⟨real, above, visible⟩ := gives.beneath_widened sure
    exact ⟨.scratch, by simp [Spec.pathTargets, real, isBase, above, visible], .scratch hasScratch, rfl⟩

theorem Answers.included {connects address} (answers : Answers spec connects address place) :
    Includes spec .both (spec.addressTargets connects address) place := by
  cases answers with
  | anyHost | unnamed | stranger => exact ⟨.node .net, by simp [Spec.addressTargets, *], .net, rfl⟩
  | @samePort site | @named _ site | @sameServer _ site =>
    exact ⟨.node (.site site), by simp [Spec.addressTargets, Spec.labelledSites, *], .site, rfl⟩
  | socket opens =>
    have ⟨target, member, rest⟩ := opens.included (holes := []) (by simp)
    exact ⟨target, List.mem_append_left _ member, rest⟩

theorem Grants.linked {domain resource} (grants : Grants spec domain resource mode place) :
    ∃ target, { mode, target } ∈ spec.resourceLinks domain resource ∧ Within spec mode target place ∧
      Link.onRequest { mode, target } = false := by
  cases grants with
  | @files files _ atLaunch opens =>
    have ⟨target, member, rest⟩ := opens.included (holes := spec.sureHoles domain files) (by
      grind [Spec.sureHoles, Subtree.sureHoles])
    exact ⟨target, by simpa [Spec.resourceLinks, atLaunch] using member, rest⟩
  | system member covers =>
    exact ⟨.system, by simp [Spec.resourceLinks], .system member (Subtree.covers_iff.mp covers).1, rfl⟩
  | @systemScratch tree base _ _ member isBase covers hasScratch =>
    have : ∃ tree ∈ spec.system, tree.covers base := ⟨tree, member, covers⟩
    exact ⟨.scratch, by simp [Spec.resourceLinks, isBase, this], .scratch hasScratch, rfl⟩
  | device _ opens | report opens | output opens =>
    have ⟨target, member, rest⟩ := opens.included (holes := []) (by simp)
    exact ⟨target, by simp [Spec.resourceLinks, Spec.streamTargets, *], rest⟩
  | tty | terminal | stream | inherited =>
    exact ⟨.node .terminal, by simp [Spec.resourceLinks, Spec.streamTargets, Stream.mode], .terminal, rfl⟩
  | systemd => exact ⟨.node .net, by simp [Spec.resourceLinks, Spec.streamTargets, Stream.mode], .net, rfl⟩
  | @pipe _ reader => exact ⟨.node (.domain reader), by simp [Spec.resourceLinks, Spec.streamTargets], .domain, rfl⟩
  | connect answers | listen answers | accept answers | nameServers answers =>
    have ⟨target, member, rest⟩ := answers.included
    exact ⟨target, by simpa [Spec.resourceLinks] using member, rest⟩

private theorem addLinks_keep {domain : Nat} {link : Link} (resources : List Resource) {links : List Link}
    (member : link ∈ links) : link ∈ resources.foldl (spec.addLinks domain) links := by
  induction resources generalizing links with
  | nil => exact member
  | cons _ _ ih => exact ih (List.mem_append_left _ member)

/-- A link is left out only for another that moves data the same way to the same node. -/
private theorem addLinks_add {domain resource link way} (links : List Link)
    (member : link ∈ spec.resourceLinks domain resource) :
    link ∈ spec.addLinks domain links resource ∨
    (∃ node, link.target = .node node) ∧ ∃ kept ∈ links, kept.target = link.target ∧ kept.mode.moves way := by
  by_cases isImplied : resource ∈ [.nameServers, .terminal, .device ["dev", "tty"]]
  · have : ∃ node, link.target = .node node := by
      simp only [List.mem_cons, List.not_mem_nil, or_false] at isImplied
      rcases isImplied with rfl | rfl | rfl <;>
        simp [Spec.resourceLinks, Spec.addressTargets, Spec.labelledSites] at member <;> grind
    simp only [Spec.addLinks]
    cases way <;> grind
  · exact .inl (List.mem_append_right _ (List.mem_filter.mpr ⟨member, by simp only [isImplied]; rfl⟩))

/-- Whatever a grant lets an instance touch is within a link of its domain that is judged at launch. -/
theorem Grants.has_link {domain resource way} (grants : Grants spec domain resource mode place)
    (granted : resource ∈ (spec.domain domain).grants) (moves : mode.moves way) :
    ∃ link ∈ spec.grantLinks domain,
      link.mode.moves way ∧ Within spec link.mode link.target place ∧ link.onRequest = false := by
  have ⟨target, member, within, atLaunch⟩ := grants.linked
  obtain ⟨before, after, split⟩ := List.append_of_mem granted
  simp only [Spec.grantLinks, split, List.foldl_append, List.foldl_cons]
  rcases addLinks_add (way := way) (before.foldl (spec.addLinks domain) []) member with
    added | ⟨⟨node, rfl⟩, kept, earlier, same, moves⟩
  · exact ⟨_, addLinks_keep _ added, moves, within, atLaunch⟩
  · refine ⟨kept, addLinks_keep _ (List.mem_append_left _ earlier), moves, ?_, by simp [Link.onRequest, same]⟩
    rw [same]
    cases within <;> constructor

theorem Spec.grantLinks_via {domain link} (member : link ∈ spec.grantLinks domain) : link.via = .grant := by
  refine List.foldlRecOn (motive := fun links => ∀ link ∈ links, Link.via link = .grant) _ _ (by simp)
    (fun links ih resource _ link member => ?_) link member
  rcases List.mem_append.mp member with old | new
  · exact ih link old
  · have := (List.mem_filter.mp new).1
    cases resource <;> simp only [resourceLinks] at this <;> grind

/-- A file that is granted on request is within a link too. -/
theorem Spec.onRequest_has_link {domain files} (granted : files ∈ (spec.domain domain).files)
    (covers : files.tree.covers path) (real : path.isIn inertDevices = false)
    (noSocket : path.isIn spec.sockets = false) :
    ∃ link ∈ spec.grantLinks domain, link.mode = files.permission.mode ∧
    Within spec link.mode link.target (.file path) := by
  have granted : .files files ∈ (spec.domain domain).grants := by
    obtain ⟨resource, member, same⟩ := List.mem_filterMap.mp granted
    cases resource <;> simp_all
  have ⟨above, visible⟩ := Subtree.covers_iff.mp covers
  have ⟨real, above, visible⟩ := (Gives.beneath above visible real).beneath_widened
    (holes := spec.sureHoles domain files) (by grind [Spec.sureHoles, Subtree.sureHoles])
  obtain ⟨before, after, split⟩ := List.append_of_mem granted
  refine ⟨{ mode := files.permission.mode, target := .path _ _ files.onRequest }, ?_, rfl,
    .file above visible (.inr noSocket)⟩
  simp only [Spec.grantLinks, split, List.foldl_append, List.foldl_cons]
  exact addLinks_keep _ (by simp [addLinks, resourceLinks, pathTargets, real])

end Difc
