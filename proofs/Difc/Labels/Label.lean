/-! The one flow rule that categories and tags share. Mirrors `models/label.rs` and `verdict.rs`. -/

namespace Difc

/-- A secrecy set and an integrity set, of categories or of tags. -/
structure Label where
  secrecy : List Nat := []
  integrity : List Nat := []
  deriving DecidableEq

namespace Label

def union (a b : Label) : Label := ⟨a.secrecy ++ b.secrecy, a.integrity ++ b.integrity⟩

/-- Data may move from `a` to `b`, if the members that are `waived` do not count. -/
def flowsWith (waived : Nat → Bool) (a b : Label) : Bool :=
  a.secrecy.all (fun m => m ∈ b.secrecy || waived m) &&
  b.integrity.all (fun m => m ∈ a.integrity || waived m)

/-- Data may move from `a` to `b` with no privilege. -/
def flowsTo (a b : Label) : Bool := flowsWith (fun _ => false) a b

end Label

/-- What may be done to memory, which cannot be mapped write-only. -/
inductive Right | none | read | readWrite
  deriving DecidableEq

def Right.of (read write : Bool) : Right :=
  if read then if write then .readWrite else .read else .none

def Right.min : Right → Right → Right
  | .none, _ | _, .none => .none
  | .readWrite, .readWrite => .readWrite
  | _, _ => .read

end Difc
