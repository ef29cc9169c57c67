/-! Compartments: who may call whom, by identity. Mirrors `models/compartments.rs`. -/

namespace Difc

abbrev Issuer := Nat

structure Compartment where
  issuer : Option Issuer := none
  /-- With `none` it deals with anyone. -/
  trusts : Option (List Issuer) := none

def Compartment.accepts (this other : Compartment) : Bool :=
  this.trusts.all fun trusted => other.issuer.any (· ∈ trusted)

/-- `isListed`: the caller names the entry, and the entry does not leave the caller out. -/
def Compartment.mayCall (caller callee : Compartment) (isListed : Bool) : Bool :=
  isListed && callee.accepts caller && caller.accepts callee

end Difc
