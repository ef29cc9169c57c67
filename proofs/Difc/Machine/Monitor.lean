import Difc.Flows.Graph
import Difc.Machine.Place

/-! The monitor's side of a run: each request, when it is granted, and what it changes. Mirrors `run/`.

Like the real monitor it consults the flows in two places: the links of grants for the endpoint
rule, and `Spec.joins` for regions and communicators that are made at run time. -/

namespace Difc

/-- A mapping, a channel or an open file. The kernel honours it until its holder ends. -/
structure Handle where
  holder : Actor
  mode : Mode
  place : Place
  deriving DecidableEq

structure Monitor where
  /-- Every actor that has ever run. -/
  started : List Actor
  running : List Actor
  subject : Actor → Subject
  handles : List Handle := []
  /-- The names of the regions that were made. -/
  made : List Nat := []
  madeLabels : Nat → Object := fun _ => {}
  /-- Each of those with its creator, and with each actor that has mapped it for writing. -/
  writers : List (Nat × Actor) := []
  mintedTags : List Tag := []

inductive Request
  /-- The launcher starts or restarts an instance. -/
  | start (domain serial : Nat)
  /-- The child gets these labels and privileges on top of the declared ones. -/
  | spawn (parent : Actor) (domain serial : Nat) (categories : Categories) (tags : Label)
    (capabilities : List Capability)
  | exit (actor : Actor)
  | setLabel (actor : Actor) (label : Label)
  | drop (actor : Actor) (categories : List Category) (capabilities : List Capability)
  | pass (giver receiver : Actor) (capabilities : List Capability)
  | assign (controller target : Actor) (label : Label) (capabilities : List Capability)
  | createTag (actor : Actor) (tag : Tag)
  /-- The machine lets it be any category, which allows more than a real run does. -/
  | createCategory (actor : Actor) (category : Category)
  | call (caller callee : Actor) (entry : Nat)
  | openFile (actor : Actor) (path : Path) (writes : Bool)
  | map (actor : Actor) (region : Nat) (writes : Bool)
  | createRegion (actor : Actor) (name : Nat) (labels : Object)
  | mapMade (actor : Actor) (name : Nat) (writes : Bool)

def Mode.ofHandle (writes : Bool) : Mode := if writes then .both else .read

def Subject.extend (s : Subject) (categories : Categories) (tags : Label) (capabilities : List Capability) : Subject :=
  { s with
    categories := ⟨s.categories.label.union categories.label, s.categories.owns ++ categories.owns⟩
    tags.label := s.tags.label.union tags
    tags.capabilities := s.tags.capabilities ++ capabilities }

def Subject.gain (s : Subject) (categories : List Category) (capabilities : List Capability) : Subject :=
  { s with
    categories.owns := s.categories.owns ++ categories
    tags.capabilities := s.tags.capabilities ++ capabilities }

def Subject.lose (s : Subject) (categories : List Category) (capabilities : List Capability) : Subject :=
  { s with
    categories.owns := s.categories.owns.filter (· ∉ categories)
    tags.capabilities := s.tags.capabilities.filter (· ∉ capabilities) }

namespace Spec
variable (spec : Spec)

/-- The actor's domain has the other's in the list `key`. -/
def lists (key : Domain → List Nat) : Actor → Actor → Bool
  | .inst a _, .inst b _ => b ∈ key (spec.domain a)
  | _, _ => false

/-- The mode of each link that an instance has from start to end, with each of its peers. -/
def permanentPeers (domain : Nat) : List (Mode × Node) :=
  ((spec.grantLinks domain).filter (!·.onRequest)).flatMap fun link => (spec.peers link.target).map (link.mode, ·)

/-- An instance of `domain` with the labels `this` may have its links to objects. -/
def objectsAreSafe (domain : Nat) (this : Subject) : Bool :=
  (spec.permanentPeers domain).all fun (mode, peer) =>
    peer matches .domain _ || spec.order.allows (.subject this) mode (spec.party peer)

/-- It may have its links to an instance of `other` with the labels `that`. -/
def peerIsSafe (domain : Nat) (this : Subject) (other : Nat) (that : Subject) : Bool :=
  (spec.permanentPeers domain).all fun (mode, peer) =>
    peer ≠ .domain other || spec.order.allows (.subject this) mode (.subject that)

/-- The most that an actor may be given of a declared region. -/
def maxRight (actor : Actor) (region : Nat) : Right :=
  match actor with
  | .inst domain _ => spec.attainable domain region
  | .host => if (spec.region region).perInstance then .none else .readWrite

def memory (actor : Actor) (region : Nat) : Place :=
  if (spec.region region).perInstance then .copy region actor else .region region

end Spec

namespace Monitor
variable (spec : Spec) (m : Monitor)

def initial : Monitor :=
  let actors := if spec.hasHost then [.host] else []
  { started := actors, running := actors, subject := fun _ => {} }

/-- The labels of a place now. -/
def party : Place → Party
  | .actor .host => .host
  | .actor actor => .subject (m.subject actor)
  | .made name => .object (m.madeLabels name)
  | .file path => spec.party (.file path)
  | .region region | .copy region _ => spec.party (.region region)
  | .net => spec.party .net
  | .site site => spec.party (.site site)
  | .terminal => spec.party .terminal

def allows (actor : Actor) (mode : Mode) (place : Place) : Bool :=
  spec.order.allows (m.party spec (.actor actor)) mode (m.party spec place)

def relabel (actor : Actor) (next : Subject) : Monitor :=
  { m with subject := fun other => if other = actor then next else m.subject other }

def enter (actor : Actor) (subject : Subject) : Monitor :=
  { m.relabel actor subject with started := actor :: m.started, running := actor :: m.running }

def hold (handle : Handle) : Monitor := { m with handles := handle :: m.handles }

/-- The other end of a pipe may be any instance that runs now, or one that starts later. -/
def others (actor : Actor) : List (Nat × Subject) :=
  spec.domainIds.map (fun domain => (domain, spec.declared domain)) ++
  (m.running.filter (· ≠ actor)).filterMap fun other => other.domain.map (·, m.subject other)

def grantsAreSafe (actor : Actor) (next : Subject) : Bool :=
  actor.domain.all fun domain =>
    spec.objectsAreSafe domain next && (m.others spec actor).all fun (other, that) =>
      spec.peerIsSafe domain next other that && spec.peerIsSafe other that domain next

/-- The endpoint rule: all that an instance was handed stays safe under the labels `next`. -/
def staysSafe (actor : Actor) (next : Subject) : Bool :=
  actor ≠ .host && actor ∈ m.running && m.grantsAreSafe spec actor next &&
  m.handles.all fun handle => (handle.holder ≠ actor && handle.place ≠ .actor actor) ||
    (m.relabel actor next).allows spec handle.holder handle.mode handle.place

/-- A message of a communicator may pass. -/
def mayMessage (sender receiver : Actor) : Bool :=
  spec.joins sender.node receiver.node && m.allows spec sender .send (.actor receiver)

/-- A region is at its creator's level, unless it names one. -/
def regionLabels (creator : Actor) (labels : Object) : Object :=
  if creator ≠ .host && labels.levels.isEmpty then { labels with levels := [(m.subject creator).level] } else labels

def permits : Request → Bool
  | .start domain serial =>
    domain ∈ spec.domainIds && !(spec.domain domain).onDemand && .inst domain serial ∉ m.started
  | .spawn parent domain serial categories tags capabilities =>
    let child := (spec.declared domain).extend categories tags capabilities
    parent ∈ m.running && domain ∈ spec.domainIds && .inst domain serial ∉ m.started &&
    domain ∈ (spec.requests parent.domain).spawns &&
    (parent = .host || spec.order.maySpawn (m.subject parent) child) &&
    -- More privilege alone makes nothing unsafe.
    (categories.label = {} && tags = {} || m.grantsAreSafe spec (.inst domain serial) child)
  | .exit actor => actor ∈ m.running
  | .setLabel actor label =>
    (m.subject actor).tags.mayBecome label && m.staysSafe spec actor { m.subject actor with tags.label := label }
  | .drop actor categories capabilities =>
    let this := m.subject actor
    categories.all (· ∈ this.categories.owns) && capabilities.all (· ∈ this.tags.capabilities) &&
    m.staysSafe spec actor (this.lose categories capabilities)
  | .pass giver receiver capabilities =>
    giver ∈ m.running && receiver ∈ m.running && receiver ≠ .host &&
    (giver = .host || spec.lists (·.delegates) giver receiver && m.allows spec giver .send (.actor receiver) &&
      capabilities.all (m.subject giver).tags.has)
  | .assign controller target label capabilities =>
    controller ∈ m.running &&
    (controller = .host ||
      spec.lists (·.controls) controller target && (m.subject controller).mayControl (m.subject target)) &&
    m.staysSafe spec target { m.subject target with tags.label := label, tags.capabilities := capabilities }
  | .createTag actor tag => actor ∈ m.running && spec.tags ≤ tag && tag ∉ m.mintedTags
  | .createCategory actor _ => actor ∈ m.running
  | .call caller callee entry =>
    caller ∈ m.running && callee ∈ m.running && callee.domain.any (spec.admits caller.domain · entry) &&
    m.allows spec caller .both (.actor callee)
  | .openFile actor path writes =>
    actor ∈ m.running && m.allows spec actor (.ofHandle writes) (.file path) &&
    actor.domain.any fun domain => (spec.domain domain).files.any fun files =>
      files.onRequest && files.tree.covers path && (!writes || files.permission = .write)
  | .map actor region writes =>
    actor ∈ m.running && region ∈ spec.regionIds && m.allows spec actor (.ofHandle writes) (spec.memory actor region) &&
    if writes then spec.maxRight actor region = .readWrite else spec.maxRight actor region ≠ .none
  | .createRegion actor name labels =>
    actor ∈ m.running && name ∉ m.made &&
    spec.order.allows (m.party spec (.actor actor)) .send (.object (m.regionLabels actor labels))
  | .mapMade actor name writes =>
    actor ∈ m.running && name ∈ m.made && m.allows spec actor (.ofHandle writes) (.made name) &&
    m.writers.all (fun (region, writer) => region ≠ name || writer = actor || spec.joins writer.node actor.node) &&
    (!writes || m.handles.all fun handle =>
      handle.place ≠ .made name || handle.holder = actor || spec.joins actor.node handle.holder.node)

/-- The monitor after it has granted a request. -/
def after : Request → Monitor
  | .start domain serial => m.enter (.inst domain serial) (spec.declared domain)
  | .spawn _ domain serial categories tags capabilities =>
    m.enter (.inst domain serial) ((spec.declared domain).extend categories tags capabilities)
  | .exit actor =>
    { m with
      running := m.running.filter (· ≠ actor)
      handles := m.handles.filter fun handle => handle.holder ≠ actor && handle.place ≠ .actor actor }
  | .setLabel actor label => m.relabel actor { m.subject actor with tags.label := label }
  | .drop actor categories capabilities => m.relabel actor ((m.subject actor).lose categories capabilities)
  | .pass _ receiver capabilities => m.relabel receiver ((m.subject receiver).gain [] capabilities)
  | .assign _ target label capabilities =>
    m.relabel target { m.subject target with tags.label := label, tags.capabilities := capabilities }
  | .createTag actor tag =>
    { m.relabel actor ((m.subject actor).gain [] [.plus tag, .minus tag]) with mintedTags := tag :: m.mintedTags }
  | .createCategory actor category => m.relabel actor ((m.subject actor).gain [category] [])
  | .call caller callee _ => if caller = callee then m else m.hold ⟨caller, .both, .actor callee⟩
  | .openFile actor path writes => m.hold ⟨actor, .ofHandle writes, .file path⟩
  | .map actor region writes => m.hold ⟨actor, .ofHandle writes, spec.memory actor region⟩
  | .createRegion actor name labels =>
    { m with
      made := name :: m.made
      madeLabels := fun other => if other = name then m.regionLabels actor labels else m.madeLabels other
      writers := (name, actor) :: m.writers }
  | .mapMade actor name writes =>
    { m.hold ⟨actor, .ofHandle writes, .made name⟩ with
      writers := if writes then (name, actor) :: m.writers else m.writers }

end Monitor
end Difc
