import Difc.Labels.Compartments
import Difc.Labels.Parties
import Difc.Spec.Path

/-! A `Spec`: all that each domain can touch. Mirrors `spec/`, `net.rs` and `labels/parties.rs`.
Domains, regions, sites and entries are known by their positions. -/

namespace Difc

/-- A TCP port on one host. Two spellings of a host are one `host`. -/
structure Endpoint where
  host : String
  port : Nat
  isLoopback : Bool := false
  isWildcard : Bool := false
  deriving DecidableEq

/-- One server may be behind both. -/
def Endpoint.mayBe (a b : Endpoint) : Bool :=
  a.port = b.port && (a.host = b.host || a.isLoopback && b.isLoopback || a.isWildcard || b.isWildcard)

inductive Address | port (port : Nat) | endpoint (endpoint : Endpoint) | unix (path : Path)
  deriving DecidableEq

/-- An endpoint that the policy names. With no labels of its own it has those of the network. -/
structure Site where
  endpoint : Endpoint
  own : Option Object := none

/-- Writing includes reading. -/
inductive Permission | read | load | write
  deriving DecidableEq

def Permission.mode : Permission → Mode
  | .read => .read
  | .load => .load
  | .write => .both

structure Files where
  tree : Subtree
  permission : Permission
  /-- The kernel is not given it. The monitor opens each file, by the labels of that moment. -/
  onRequest : Bool := false
  deriving DecidableEq

/-- What a descriptor leads to. -/
inductive Stream
  | null | terminal | spawner | fromPipe | toPipe (reader : Nat) | toFile (path : Path) | inherited | systemd
  deriving DecidableEq

def Stream.mode (number : Nat) : Stream → Mode
  | .inherited | .systemd => .both
  | _ => if number = 0 then .read else .send

inductive Resource
  | files (files : Files)
  | system
  | device (path : Path)
  | scratch
  | report (path : Path)
  | descriptor (number : Nat) (stream : Stream)
  | terminal
  | connect (address : Address)
  | listen (address : Address)
  | accept (port : Nat)
  | nameServers
  /-- Any of those that are a part of the instance, or lead only to the monitor. -/
  | internal
  deriving DecidableEq

structure Gate where
  /-- `none` among the callers is the host. -/
  callers : Option (List (Option Nat)) := none
  level : Option Level := none
  hasAuth : Bool := false

structure Requests where
  /-- Each is a callee with one of its entries, or with `none` for all. -/
  calls : List (Nat × Option Nat) := []
  spawns : List Nat := []

structure Domain where
  grants : List Resource := []
  hasView : Bool := false
  onDemand : Bool := false
  hasParams : Bool := false
  level : Level := 0
  categories : Categories := {}
  tags : Label := {}
  capabilities : List Capability := []
  compartment : Compartment := {}
  gates : List Gate := []
  requests : Requests := {}
  controls : List Nat := []
  delegates : List Nat := []

structure Region where
  labels : Object := {}
  /-- The domains that may have it at all. `none` stands for all. -/
  considered : Option (List Nat) := none
  file : Option Path := none
  perInstance : Bool := false

inductive Selection
  | domain (domain : Nat) | region (region : Nat) | file (path : Path) | net | endpoint (endpoint : Endpoint)
  | terminal | host | tag (tag : Tag) | category (category : Category) | outside
  deriving DecidableEq

structure Claim where
  sources : List Selection
  targets : List Selection
  exceptThrough : List Selection := []
  deriving DecidableEq

structure Spec where
  domains : List Domain
  regions : List Region := []
  claims : List Claim := []
  hasHost : Bool := false
  host : Requests := {}
  order : Order := .new 0 []
  /-- How many tags are declared, one for each family included. -/
  tags : Nat := 0
  hasFamilies : Bool := false
  global : List Capability := []
  /-- The labelled paths, each with its labels and those of the folders above. -/
  zones : List (Path × Object) := []
  net : Object := {}
  sites : List Site := []
  terminal : Object := {}
  system : List Subtree := []
  scratch : Option Path := none
  /-- The paths at which nothing is when the run starts. -/
  absent : List Path := []

/-- Something that a claim can name. -/
inductive Node
  | domain (domain : Nat) | region (region : Nat) | file (path : Path) | net | site (site : Nat)
  | terminal | host
  deriving DecidableEq

namespace Spec
variable (spec : Spec)

def domainIds : List Nat := List.range spec.domains.length

def regionIds : List Nat := List.range spec.regions.length

def siteIds : List Nat := List.range spec.sites.length

def domain (domain : Nat) : Domain := spec.domains.getD domain {}

def region (region : Nat) : Region := spec.regions.getD region {}

def site (site : Nat) : Site := spec.sites.getD site { endpoint := { host := "", port := 0 } }

def findSite (endpoint : Endpoint) : Option Nat := spec.siteIds.find? fun site => (spec.site site).endpoint = endpoint

/-- The labels and privileges with which an instance of `domain` starts. -/
def declared (domain : Nat) : Subject :=
  let d := spec.domain domain
  ⟨d.level, d.categories, d.tags, d.capabilities, spec.global⟩

def zonePaths : List Path := spec.zones.map (·.1)

def fileLabels (path : Path) : Object := (spec.zones.lookup (path.cell spec.zonePaths)).getD {}

/-- The labels of a node at launch. -/
def party : Node → Party
  | .domain domain => .subject (spec.declared domain)
  | .region region => .object (spec.region region).labels
  | .file path => .object (spec.fileLabels path)
  | .net => .object spec.net
  | .site site => .object ((spec.site site).own.getD spec.net)
  | .terminal => .object spec.terminal
  | .host => .host

def hasTenants : Bool := spec.hasFamilies || spec.domains.any (·.hasParams)

end Spec
end Difc
