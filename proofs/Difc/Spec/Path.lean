/-! Real paths, and the ones that are more than a file. Mirrors `paths/` and the tables of
`flows/reach.rs`. -/

namespace Difc

/-- The components of a real path. `a <+: b` says that `b` is at or beneath `a`. -/
abbrev Path := List String

def Path.isIn (path : Path) (roots : List Path) : Bool := roots.any (·.isPrefixOf path)

/-- The deepest of `roots` that `path` is at or beneath, or else `/`. -/
def Path.cell (path : Path) (roots : List Path) : Path :=
  roots.foldr (fun root best => if root.isPrefixOf path && best.length < root.length then root else best) []

/-- A file, or a folder with all beneath it but what is left out. -/
structure Subtree where
  root : Path
  /-- Relative to `root`. -/
  except : List Path := []
  deriving DecidableEq

def Subtree.holes (tree : Subtree) : List Path := tree.except.map (tree.root ++ ·)

def Subtree.covers (tree : Subtree) (path : Path) : Bool :=
  tree.root.isPrefixOf path && !path.isIn tree.holes

/-- Devices that keep nothing of what is written to them. -/
def inertDevices : List Path := ["full", "null", "random", "urandom", "zero"].map (["dev", ·])

def terminalDevices : List Path := ["console", "pts", "tty"].map (["dev", ·])

/-- A name in /dev that reaches a whole disk. -/
def isDisk (name : String) : Bool :=
  ["block", "disk", "dm-", "hd", "loop", "mapper", "md", "mmcblk", "nvme", "sd", "vd", "xvd"].any
    (·.toList.isPrefixOf name.toList)

/-- A name in /proc that is the folder of a process. -/
def isProcess (name : String) : Bool :=
  "self".toList.isSuffixOf name.toList || name.toList.all Char.isDigit

/-- It is at or beneath an entry of the top-level `folder` whose name passes `test`. -/
def Path.isUnder (folder : String) (test : String → Bool) : Path → Bool
  | top :: name :: _ => top = folder && test name
  | _ => false

end Difc
