import Difc.Machine.Place
import Difc.Spec.Files

/-! What the kernel lets an instance touch by its grants, with no regard to labels.

This is the model's assumption about the sandbox. It speaks of single files and instances, and
imports nothing of the flows. -/

namespace Difc

/-- A grant on `tree` gives the file at a path. `hidden` are the holes that stay in force. -/
inductive Gives (tree : Subtree) (hidden : List Path) : Path → Prop
  | beneath {path : Path} : tree.root <+: path → path.isIn hidden = false → path.isIn inertDevices = false →
    Gives tree hidden path
  /-- A disk holds every file outside /dev, hidden or not. -/
  | onDisk {disk path : Path} : tree.covers disk → disk.isUnder "dev" isDisk → disk.isIn inertDevices = false →
    ¬ ["dev"] <+: path → Gives tree hidden path

/-- What is behind the paths that a grant on `tree` gives. -/
inductive Opens (spec : Spec) (tree : Subtree) (hidden : List Path) (mode : Mode) : Place → Prop
  /-- To read a folder is not to listen in on the sockets in it. -/
  | file {path} : Gives tree hidden path → (mode.moves .outward ∨ path.isIn spec.sockets = false) →
    Opens spec tree hidden mode (.file path)
  | terminal {path} : Gives tree hidden path → path.isIn terminalDevices → Opens spec tree hidden mode .terminal
  | process {path domain serial} : Gives tree hidden path → path.isUnder "proc" isProcess →
    Opens spec tree hidden mode (.actor (.inst domain serial))
  | scratch {base domain serial} : spec.scratch = some base → Gives tree hidden base →
    .scratch ∈ (spec.domain domain).grants → Opens spec tree hidden mode (.actor (.inst domain serial))

/-- Who can be at the other end of an address. A site with no labels is reached through `net`,
unless the grant names it. -/
inductive Answers (spec : Spec) (connects : Bool) : Address → Place → Prop
  | anyHost {port} : Answers spec connects (.port port) .net
  | samePort {site} : site ∈ spec.siteIds → (spec.site site).own.isSome →
    Answers spec connects (.port (spec.site site).endpoint.port) (.site site)
  | named {endpoint site} : spec.findSite endpoint = some site → Answers spec connects (.endpoint endpoint) (.site site)
  | unnamed {endpoint} : spec.findSite endpoint = none → Answers spec connects (.endpoint endpoint) .net
  | sameServer {endpoint site} : site ∈ spec.siteIds → (spec.site site).own.isSome →
    (spec.site site).endpoint.mayBe endpoint → Answers spec connects (.endpoint endpoint) (.site site)
  | socket {path place} : Opens spec { root := path } [] .both place → Answers spec connects (.unix path) place
  | stranger {path} : spec.knowsPeer path connects = false → Answers spec connects (.unix path) .net

/-- A resource lets an instance of `domain` use a place in a mode. -/
inductive Grants (spec : Spec) (domain : Nat) : Resource → Mode → Place → Prop
  | files {files place} : files.onRequest = false →
    Opens spec files.tree (files.tree.holes.filter (!spec.isExposed domain files ·)) files.permission.mode place →
    Grants spec domain (.files files) files.permission.mode place
  | system {tree path} : tree ∈ spec.system → tree.covers path → Grants spec domain .system .load (.file path)
  | systemScratch {tree base other serial} : tree ∈ spec.system → spec.scratch = some base → tree.covers base →
    .scratch ∈ (spec.domain other).grants → Grants spec domain .system .read (.actor (.inst other serial))
  | device {path place} : path ≠ ["dev", "tty"] → Opens spec { root := path } [] .both place →
    Grants spec domain (.device path) .both place
  | tty : Grants spec domain (.device ["dev", "tty"]) .both .terminal
  | terminal : Grants spec domain .terminal .both .terminal
  | report {path place} : Opens spec { root := path } [] .load place → Grants spec domain (.report path) .load place
  | stream {number} : Grants spec domain (.descriptor number .terminal) (Stream.terminal.mode number) .terminal
  | inherited {number} : Grants spec domain (.descriptor number .inherited) .both .terminal
  | systemd {number} : Grants spec domain (.descriptor number .systemd) .both .net
  | pipe {number reader serial} : Grants spec domain (.descriptor number (.toPipe reader))
    ((Stream.toPipe reader).mode number) (.actor (.inst reader serial))
  | output {number path place} : Opens spec { root := path } [] ((Stream.toFile path).mode number) place →
    Grants spec domain (.descriptor number (.toFile path)) ((Stream.toFile path).mode number) place
  | connect {address place} : Answers spec true address place → Grants spec domain (.connect address) .both place
  | listen {address place} : Answers spec false address place → Grants spec domain (.listen address) .both place
  | accept {port place} : Answers spec false (.port port) place → Grants spec domain (.accept port) .both place
  | nameServers {place} : Answers spec true (.port 53) place → Grants spec domain .nameServers .both place

end Difc
