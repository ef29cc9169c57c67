import Difc.Spec.Basic

/-! Where data can be during a run. -/

namespace Difc

inductive Actor
  | host
  /-- One running copy of a domain. No run uses a pair of numbers twice. -/
  | inst (domain serial : Nat)
  deriving DecidableEq

inductive Place
  /-- Its memory, its scratch folder and its entry in /proc. -/
  | actor (actor : Actor)
  /-- Any path at all, named in the `Spec` or not. -/
  | file (path : Path)
  | region (region : Nat)
  /-- One instance's memory of a `perInstance` region. -/
  | copy (region : Nat) (owner : Actor)
  /-- A region that was made at run time. -/
  | made (name : Nat)
  /-- All of the network that is no site. -/
  | net
  | site (site : Nat)
  | terminal
  deriving DecidableEq

def Actor.domain : Actor → Option Nat
  | .host => none
  | .inst domain _ => some domain

def Actor.node : Actor → Node
  | .host => .host
  | .inst domain _ => .domain domain

/-- What a claim calls it. No claim can name a region that is made at run time. -/
def Place.node : Place → Option Node
  | .actor a => some a.node
  | .file path => some (.file path)
  | .region r | .copy r _ => some (.region r)
  | .made _ => none
  | .net => some .net
  | .site s => some (.site s)
  | .terminal => some .terminal

end Difc
