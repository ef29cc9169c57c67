import Difc.Spec.Basic

/-! What the grants of all domains together say about a path: whether a hole can be undone, and
what is behind a Unix socket. Mirrors `spec/view.rs`, `Spec::socket_peer` and `edges::sockets`. -/

namespace Difc

/-- Its holes, unless it keeps /dev and so reaches the disks that hold them. -/
def Subtree.sureHoles (tree : Subtree) : List Path := if tree.covers ["dev"] then [] else tree.holes

def Domain.files (domain : Domain) : List Files :=
  domain.grants.filterMap fun | .files files => some files | _ => none

/-- It writes the folder that `path` is in, holes aside. -/
def Files.writesFolderOf (files : Files) (path : Path) : Bool :=
  files.permission = .write && path ≠ [] && files.tree.root.isPrefixOf path.dropLast

namespace Spec
variable (spec : Spec)

/-- Some domain could put another file at `path`. A view cannot protect a name that is absent. -/
def isReplaceable (path : Path) : Bool :=
  spec.domains.any fun domain => domain.files.any fun files =>
    !files.onRequest && files.writesFolderOf path &&
    !path.isIn (files.tree.sureHoles.filter fun hole => !(domain.hasView && hole ∈ spec.absent))

/-- A view hides a hole by a mount, which is lost with the name that it is on. -/
def isExposed (domain : Nat) (files : Files) (hole : Path) : Bool :=
  (spec.domain domain).hasView && !files.onRequest && spec.isReplaceable hole

/-- The holes that a proof may count on. -/
def sureHoles (domain : Nat) (files : Files) : List Path :=
  files.tree.sureHoles.filter (!spec.isExposed domain files ·)

/-- The other end of a Unix socket is a domain, or the policy has labels for the socket. -/
def knowsPeer (path : Path) (connects : Bool) : Bool :=
  let otherEnd : Resource := if connects then .listen (.unix path) else .connect (.unix path)
  let canReplace (domain : Domain) := domain.files.any fun files =>
    files.writesFolderOf path && !path.isIn (files.tree.sureHoles.filter fun hole =>
      !(domain.hasView && !files.onRequest && spec.isReplaceable hole))
  spec.domains.any (otherEnd ∈ ·.grants) && !spec.domains.any canReplace ||
  path = [] || path.cell spec.zonePaths ≠ [] || spec.fileLabels [] ≠ {}

/-- The paths that grants name as Unix sockets, and that nothing names as a file. -/
def sockets : List Path :=
  let grants := spec.domains.flatMap (·.grants)
  let files := spec.regions.filterMap (·.file) ++ grants.filterMap fun
    | .files ⟨tree, .write, _⟩ => some tree.root
    | .descriptor _ (.toFile path) => some path
    | _ => none
  grants.filterMap fun
    | .connect (.unix path) | .listen (.unix path) => if files.any path.isPrefixOf then none else some path
    | _ => none

end Spec
end Difc
