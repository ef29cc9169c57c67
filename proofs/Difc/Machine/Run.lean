import Difc.Machine.Kernel
import Difc.Machine.Monitor

/-! The machine. Programs are not modelled: an instance may make any request, and copy anything
that it holds to wherever it can. Each datum remembers where it has been. -/

namespace Difc

/-- The place is there now. -/
def Monitor.has (m : Monitor) : Place → Bool
  | .actor actor | .copy _ actor => actor ∈ m.running
  | .made name => name ∈ m.made
  | _ => true

/-- The monitor opens only regular files on request. -/
def Spec.holdsData (spec : Spec) : Place → Bool
  | .file path => !path.isIn inertDevices && !path.isIn spec.sockets
  | _ => true

/-- The first place can use the second in a mode. -/
inductive Uses (spec : Spec) (m : Monitor) : Place → Mode → Place → Prop
  | grant {domain serial resource mode place} : resource ∈ (spec.domain domain).grants →
    Grants spec domain resource mode place → Uses spec m (.actor (.inst domain serial)) mode place
  | handle {holder mode place} : ⟨holder, mode, place⟩ ∈ m.handles → spec.holdsData place →
    Uses spec m (.actor holder) mode place
  /-- A child's arguments and input, and its output and status. -/
  | child {parent domain serial mode} : domain ∈ (spec.requests parent.domain).spawns →
    m.allows spec parent mode (.actor (.inst domain serial)) →
    Uses spec m (.actor parent) mode (.actor (.inst domain serial))
  | control {controller target} : spec.lists (·.controls) controller target →
    Uses spec m (.actor controller) .both (.actor target)
  | delegate {giver receiver} : spec.lists (·.delegates) giver receiver → m.allows spec giver .send (.actor receiver) →
    Uses spec m (.actor giver) .send (.actor receiver)
  | message {sender receiver} : m.mayMessage spec sender receiver → Uses spec m (.actor sender) .send (.actor receiver)
  /-- A region is filled from its file, and saved to it if a domain may write the region. -/
  | mapping {region path} : region ∈ spec.regionIds → (spec.region region).file = some path →
    (spec.region region).perInstance = false →
    Uses spec m (.region region) (if spec.isWritten region then .both else .read) (.file path)
  | network {site} : site ∈ spec.siteIds → (spec.site site).own = none → Uses spec m .net .both (.site site)
  | hostNet : Uses spec m (.actor .host) .both .net
  | hostSite {site} : site ∈ spec.siteIds → Uses spec m (.actor .host) .both (.site site)
  | hostTerminal : Uses spec m (.actor .host) .both .terminal
  | hostRegion {region} : region ∈ spec.regionIds → (spec.region region).perInstance = false →
    Uses spec m (.actor .host) .both (.region region)

/-- Data can move from the first place to the second now. -/
inductive Moves (spec : Spec) (m : Monitor) : Place → Place → Prop
  | read {user mode place} : Uses spec m user mode place → mode.moves .inward → m.has user → m.has place →
    Moves spec m place user
  | write {user mode place} : Uses spec m user mode place → mode.moves .outward → m.has user → m.has place →
    Moves spec m user place

/-- An actor, with its labels and privileges at the moment when it dealt with a datum. -/
abbrev Handler := Actor × Subject

structure Datum where
  place : Place
  origin : Place
  /-- The secrecy tags of its origin when it arose there. -/
  secrecy : List Tag
  /-- Every place that it has left. -/
  through : List Place := []
  /-- Every actor that has sent it, received it, or changed the label of an instance that held it. -/
  handlers : List Handler := []

structure State where
  monitor : Monitor
  data : List Datum := []

def Monitor.secrecy (spec : Spec) (m : Monitor) (place : Place) : List Tag := (m.party spec place).tags.label.secrecy

def Monitor.handlers (m : Monitor) : Place → List Handler
  | .actor actor => [(actor, m.subject actor)]
  | _ => []

def Datum.copy (datum : Datum) (m : Monitor) (place : Place) : Datum :=
  { datum with
    place
    through := datum.place :: datum.through
    handlers := m.handlers place ++ m.handlers datum.place ++ datum.handlers }

/-- Who changes whose label by a request. -/
def Request.relabels : Request → Option (Actor × Actor)
  | .setLabel actor _ => some (actor, actor)
  | .assign controller target _ _ => some (controller, target)
  | _ => none

def Datum.after (datum : Datum) (m : Monitor) (request : Request) : Datum :=
  { datum with
    handlers := (request.relabels.elim [] fun (actor, target) =>
      if datum.place = .actor target then m.handlers (.actor actor) else []) ++ datum.handlers }

/-- The states that a run of `spec` can reach. -/
inductive Run (spec : Spec) : State → Prop
  | initial : Run spec { monitor := .initial spec }
  | request {m data} (request : Request) : Run spec ⟨m, data⟩ → m.permits spec request →
    Run spec ⟨m.after spec request, data.map (·.after m request)⟩
  /-- New data can arise anywhere, at any time. -/
  | arise {m data} (place : Place) : Run spec ⟨m, data⟩ → m.has place →
    Run spec ⟨m, { place, origin := place, secrecy := m.secrecy spec place } :: data⟩
  | copy {m data datum} (place : Place) : Run spec ⟨m, data⟩ → datum ∈ data → Moves spec m datum.place place →
    Run spec ⟨m, datum.copy m place :: data⟩

end Difc
