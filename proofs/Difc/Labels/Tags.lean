import Difc.Labels.Label

/-! Tags: labels that a domain may change as far as its capabilities allow. Mirrors `models/tags/`. -/

namespace Difc

abbrev Tag := Nat

/-- `t+` and `t-`. -/
inductive Capability | plus (tag : Tag) | minus (tag : Tag)
  deriving DecidableEq

structure Tags where
  label : Label := {}
  capabilities : List Capability := []
  /-- Those that everyone has, and nobody can drop. -/
  global : List Capability := []

namespace Tags

def has (p : Tags) (capability : Capability) : Bool :=
  capability ∈ p.capabilities || capability ∈ p.global

def waives (p : Tags) (tag : Tag) : Bool := p.has (.plus tag) && p.has (.minus tag)

def mayRead (p : Tags) (object : Label) : Bool := object.flowsWith p.waives p.label

def mayWrite (p : Tags) (object : Label) : Bool := p.label.flowsWith p.waives object

def right (p : Tags) (object : Label) : Right := .of (p.mayRead object) (p.mayWrite object)

def maySend (p q : Tags) : Bool := p.label.flowsWith (fun t => p.waives t || q.waives t) q.label

/-- Adding a tag to either side takes `t+`, and removing one takes `t-`. -/
def mayBecome (p : Tags) (next : Label) : Bool :=
  let side (old new : List Tag) :=
    new.all (fun t => t ∈ old || p.has (.plus t)) && old.all (fun t => t ∈ new || p.has (.minus t))
  side p.label.secrecy next.secrecy && side p.label.integrity next.integrity

/-- The best right under any label that it may take. -/
def attainableRight (p : Tags) (object : Label) : Right :=
  let reading : Label := ⟨p.label.secrecy ++ object.secrecy, p.label.integrity.filter (· ∈ object.integrity)⟩
  .of (p.mayBecome reading) (p.mayBecome object)

def maySpawn (p child : Tags) : Bool :=
  child.label.secrecy.all (fun t => t ∈ p.label.secrecy || p.waives t) &&
  child.label.integrity.all (fun t => t ∈ p.label.integrity || p.waives t) &&
  child.capabilities.all p.has && p.maySend child

def mayPass (p : Tags) (capability : Capability) (q : Tags) : Bool := p.has capability && p.maySend q

end Tags
end Difc
