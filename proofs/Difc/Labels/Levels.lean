import Difc.Closure

/-! Levels: privileges in a partial order. Mirrors `models/levels.rs`. -/

namespace Difc

abbrev Level := Nat

structure Order where
  /-- By level, all that are at or below it. -/
  below : List (List Level)
  bottom : Level

namespace Order

/-- Every pair names two levels below `count`, and none closes a cycle. -/
def isValid (count : Nat) (above : List (Level × Level)) : Bool :=
  above.all fun (high, low) => high < count && low < count && high ∉ closure above [low]

/-- The levels below `count`, with the first of each pair in `above` over the second. Unless one of
them is lowest, `count` is added below all. -/
def new (count : Nat) (above : List (Level × Level)) : Order :=
  let lowest := (List.range count).find? fun low => (List.range count).all (low ∈ closure above [·])
  let bottom := lowest.getD count
  let levels := List.range (max count (bottom + 1))
  { below := levels.map (closure (above ++ levels.map (·, bottom)) [·]), bottom }

def levels (o : Order) : List Level := List.range o.below.length

def le (o : Order) (low high : Level) : Bool := low ∈ o.below.getD high []

/-- The greatest level that is at or below each of `bounds`. -/
def meet (o : Order) (bounds : List Level) : Option Level :=
  let lower := o.levels.filter fun level => bounds.all (o.le level)
  lower.find? fun level => lower.all (o.le · level)

/-- With `auth`, an entry lets in a caller that is not high enough, if that agrees. -/
def mayCall (o : Order) (held needed : Level) (hasAuth : Bool) : Bool := o.le needed held || hasAuth

/-- The level of `domain`: the greatest lower bound of the stated levels that reach it by `calls`.
A domain that none reaches is at the bottom, and so are those that it reaches. -/
def infer (o : Order) (stated : List (Option Level)) (calls : List (Nat × Nat)) (domain : Nat) :
    Option Level :=
  let level (domain : Nat) := stated.getD domain none
  let upward := (calls.filter fun call => (level call.2).isNone).map Prod.swap
  let callers (domain : Nat) := closure upward [domain]
  let isUnreached (domain : Nat) := (callers domain).all fun caller => (level caller).isNone
  o.meet <| (callers domain).filterMap fun caller =>
    if isUnreached caller then some o.bottom else level caller

end Order
end Difc
