import Difc.Labels.Categories
import Difc.Labels.Levels
import Difc.Labels.Tags

/-! What the models together say to one access. Mirrors `labels/rules.rs` and `relations.rs`. -/

namespace Difc

/-- Which way data moves, as the domain sees it. -/
inductive Direction | inward | outward
  deriving DecidableEq

/-- `load` is reading one's own program or the system set, which is exempt from integrity. -/
inductive Mode | read | load | send | both
  deriving DecidableEq

def Mode.moves : Mode → Direction → Bool
  | mode, .inward => mode ≠ .send
  | mode, .outward => mode = .send || mode = .both

/-- The labels of a file, a region, an endpoint or the terminal. -/
structure Object where
  levels : List Level := []
  categories : Label := {}
  tags : Label := {}
  deriving DecidableEq

/-- The labels and privileges of a domain, or of an instance at one moment. -/
structure Subject where
  level : Level := 0
  categories : Categories := {}
  tags : Tags := {}

/-- One end of an access. The host has no label, and may deal with anything. -/
inductive Party | subject (subject : Subject) | object (object : Object) | host

/-- `b` has the labels of `a`, and at least its privileges. -/
structure Subject.Within (a b : Subject) : Prop where
  level : b.level = a.level
  categories : b.categories.label = a.categories.label
  tags : b.tags.label = a.tags.label
  owns : ∀ category, a.categories.waives category → b.categories.waives category
  has : ∀ capability, a.tags.has capability → b.tags.has capability

/-- The same party, or a subject with more privileges. -/
inductive Party.Within : Party → Party → Prop
  | refl {a} : Within a a
  | subject {a b} : a.Within b → Within (.subject a) (.subject b)

namespace Party

def categories : Party → Categories
  | .subject s => s.categories
  | .object o => { label := o.categories }
  | .host => {}

def tags : Party → Tags
  | .subject s => s.tags
  | .object o => { label := o.tags }
  | .host => {}

def isHost : Party → Bool
  | .host => true
  | _ => false

def maySend (a b : Party) : Bool := a.categories.maySend b.categories && a.tags.maySend b.tags

/-- As `maySend`, with a receiver that asks for no integrity. -/
def mayLoad (a b : Party) : Bool :=
  a.categories.maySend { b.categories with label.integrity := [] } &&
  a.tags.maySend { b.tags with label.integrity := [] }

end Party

/-- Levels guard objects. They say nothing about data that passes between domains. -/
def Order.reaches (o : Order) : Party → Party → Bool
  | .subject subject, .object object => object.levels.all (o.le · subject.level)
  | _, _ => true

def Order.allows (o : Order) (this : Party) (mode : Mode) (other : Party) : Bool :=
  this.isHost || other.isHost || o.reaches this other &&
    match mode with
    | .read => other.maySend this
    | .load => other.mayLoad this
    | .send => this.maySend other
    | .both => other.maySend this && this.maySend other

def Order.maySpawn (o : Order) (parent child : Subject) : Bool :=
  o.le child.level parent.level && parent.categories.maySpawn child.categories &&
  parent.tags.maySpawn child.tags

/-- A controller may set any tag, so only categories can stand in its way. -/
def Subject.mayControl (this other : Subject) : Bool :=
  this.categories.maySend other.categories && other.categories.maySend this.categories

/-- A region may be filled from a file, and if it `isWritten` be saved to it. -/
def Order.mayMap (o : Order) (region file : Object) (isWritten : Bool) : Bool :=
  file.levels.all (o.le · (region.levels.headD o.bottom)) &&
  o.allows (.object region) (if isWritten then .both else .read) (.object file)

end Difc
