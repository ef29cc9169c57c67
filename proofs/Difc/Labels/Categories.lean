import Difc.Labels.Label

/-! Categories: labels that never change, and owners who may disregard them.
Mirrors `models/categories.rs`. -/

namespace Difc

abbrev Category := Nat

structure Categories where
  label : Label := {}
  owns : List Category := []

namespace Categories

def waives (p : Categories) (category : Category) : Bool := category ∈ p.owns

def mayRead (p : Categories) (object : Label) : Bool := object.flowsWith p.waives p.label

def mayWrite (p : Categories) (object : Label) : Bool := p.label.flowsWith p.waives object

def right (p : Categories) (object : Label) : Right := .of (p.mayRead object) (p.mayWrite object)

def maySend (p q : Categories) : Bool := p.label.flowsWith (fun c => p.waives c || q.waives c) q.label

def maySpawn (p child : Categories) : Bool := p.mayWrite child.label && child.owns.all p.waives

end Categories
end Difc
