import Difc.Machine.Leak

/-! A short way to write down a run: the requests first, and then the moves of one datum. -/

namespace Difc
variable {spec : Spec} {m : Monitor}

def Monitor.permitsAll (spec : Spec) (m : Monitor) : List Request → Bool
  | [] => true
  | request :: rest => m.permits spec request && (m.after spec request).permitsAll spec rest

def Spec.monitorAfter (spec : Spec) (requests : List Request) : Monitor := requests.foldl (·.after spec) (.initial spec)

/-- With no more requests, there can come to be this datum. -/
inductive Trip (spec : Spec) (m : Monitor) : Datum → Prop
  | arise (place : Place) (has : m.has place := by decide +kernel) :
    Trip spec m { place, origin := place, secrecy := m.secrecy spec place }
  | move {datum : Datum} : Trip spec m datum → (place : Place) → Moves spec m datum.place place →
    Trip spec m (datum.copy m place)

theorem Trip.readBy {datum mode} (trip : Trip spec m datum) (user : Place) (uses : Uses spec m user mode datum.place)
    (possible : mode.moves .inward ∧ m.has user ∧ m.has datum.place := by decide +kernel) :
    Trip spec m (datum.copy m user) :=
  trip.move user (.read uses possible.1 possible.2.1 possible.2.2)

theorem Trip.writtenTo {datum mode} (trip : Trip spec m datum) (place : Place)
    (uses : Uses spec m datum.place mode place)
    (possible : mode.moves .outward ∧ m.has datum.place ∧ m.has place := by decide +kernel) :
    Trip spec m (datum.copy m place) :=
  trip.move place (.write uses possible.1 possible.2.1 possible.2.2)

/-- A plain grant on the folder `root`. -/
abbrev Resource.folder (permission : Permission) (root : Path) : Resource := .files { tree := { root }, permission }

theorem Uses.folder {domain serial} {path : Path} (permission : Permission) (root : Path)
    (granted : .folder permission root ∈ (spec.domain domain).grants ∧ root <+: path ∧
      path.isIn inertDevices = false ∧ path.isIn spec.sockets = false := by decide +kernel) :
    Uses spec m (.actor (.inst domain serial)) permission.mode (.file path) :=
  .grant granted.1 (.files rfl (.file (.beneath granted.2.1 rfl granted.2.2.1) (.inr granted.2.2.2)))

theorem Uses.port {domain serial} (port : Nat)
    (granted : .connect (.port port) ∈ (spec.domain domain).grants := by decide +kernel) :
    Uses spec m (.actor (.inst domain serial)) .both .net :=
  .grant granted (.connect .anyHost)

theorem Uses.stdout {domain serial reader n}
    (granted : .descriptor 1 (.toPipe reader) ∈ (spec.domain domain).grants := by decide +kernel) :
    Uses spec m (.actor (.inst domain serial)) .send (.actor (.inst reader n)) :=
  .grant granted .pipe

private theorem Run.requests (run : Run spec ⟨m, []⟩) {requests} (permitted : m.permitsAll spec requests) :
    Run spec ⟨requests.foldl (·.after spec) m, []⟩ := by
  induction requests generalizing m with
  | nil => exact run
  | cons request _ ih =>
    have ⟨first, rest⟩ := Bool.and_eq_true_iff.mp permitted
    exact ih (run.request request first) rest

private theorem Spec.reaches {P : Monitor → Datum → Bool} {datum} (requests : List Request)
    (trip : Trip spec (spec.monitorAfter requests) datum)
    (checked : (Monitor.initial spec).permitsAll spec requests ∧ P (spec.monitorAfter requests) datum) :
    ∃ state, Run spec state ∧ ∃ datum ∈ state.data, P state.monitor datum := by
  suffices ∃ data, Run spec ⟨spec.monitorAfter requests, data⟩ ∧ datum ∈ data from
    have ⟨_, run, member⟩ := this
    ⟨_, run, datum, member, checked.2⟩
  have start := Run.initial.requests checked.1
  clear checked
  induction trip with
  | arise place has => exact ⟨_, start.arise place has, List.mem_cons_self⟩
  | move _ place moves ih =>
    have ⟨_, run, member⟩ := ih
    exact ⟨_, run.copy place member moves, List.mem_cons_self⟩

/-- Some run takes data from one place to another. -/
def Spec.Carries (spec : Spec) (origin place : Place) : Prop :=
  ∃ state, Run spec state ∧ ∃ datum ∈ state.data, decide (datum.origin = origin ∧ datum.place = place)

theorem Spec.carries {origin place datum} (requests : List Request)
    (trip : Trip spec (spec.monitorAfter requests) datum)
    (checked : (Monitor.initial spec).permitsAll spec requests ∧
      decide (datum.origin = origin ∧ datum.place = place) := by decide +kernel) :
    spec.Carries origin place :=
  reaches (P := fun _ datum => datum.origin = origin ∧ datum.place = place) requests trip checked

theorem Spec.leaks {claim datum} (requests : List Request) (trip : Trip spec (spec.monitorAfter requests) datum)
    (checked : (Monitor.initial spec).permitsAll spec requests ∧ datum.breaks spec claim := by decide +kernel) :
    spec.Leaks claim :=
  reaches (P := fun _ datum => datum.breaks spec claim) requests trip checked

theorem Spec.loses {tag datum} (requests : List Request) (trip : Trip spec (spec.monitorAfter requests) datum)
    (checked : (Monitor.initial spec).permitsAll spec requests ∧
      datum.hasLost spec (spec.monitorAfter requests) tag := by decide +kernel) :
    spec.Loses tag :=
  reaches (P := fun m datum => datum.hasLost spec m tag) requests trip checked

end Difc
