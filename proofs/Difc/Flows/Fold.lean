import Difc.Flows.Verify

/-! How a policy that is written out for many tenants relates to its pair, in which one of them is
called `A` and every other `B`. difc verifies only the pair. -/

namespace Difc

/-- The domains and the folders of one tenant. -/
structure Belongings where
  domains : List Nat
  folders : List Path

def Belongings.selections (own : Belongings) : List Selection := own.domains.map .domain ++ own.folders.map .file

def Claim.between (first second : Belongings) (exceptThrough : List Selection) : Claim :=
  { sources := first.selections, targets := second.selections, exceptThrough }

/-- A renaming of tenants. -/
structure Fold where
  /-- From each copy of a domain to its copy in the pair. -/
  domain : Nat → Nat
  /-- The entries of this folder are named by tenants. -/
  isTenantFolder : Path → Bool
  tenant : String → String

namespace Fold
variable (fold : Fold)

def path (fold : Fold) (rest : Path) (above : Path := []) : Path :=
  match rest with
  | [] => []
  | name :: rest => (if fold.isTenantFolder above then fold.tenant name else name) :: fold.path rest (above ++ [name])

/-- The path has no tenant's name in it. -/
def isShared (fold : Fold) (rest : Path) (above : Path := []) : Bool :=
  match rest with
  | [] => true
  | name :: rest => !fold.isTenantFolder above && fold.isShared rest (above ++ [name])

def node : Node → Node
  | .domain domain => .domain (fold.domain domain)
  | .file path => .file (fold.path path)
  | other => other

/-- A hole that names a tenant would not survive the renaming, and a policy cannot have one. -/
def target : Target → Option Target
  | .path root holes onRequest =>
    if holes.all (fold.isShared ·) then some (.path (fold.path root) holes onRequest) else none
  | .node (.file _) => none
  | .node node => some (.node (fold.node node))
  | other => some other

def Takes (own renamed : Belongings) : Prop :=
  (∀ domain ∈ own.domains, fold.domain domain ∈ renamed.domains) ∧
  ∀ folder ∈ own.folders, fold.path folder ∈ renamed.folders

/-- Whatever `many` grants, `pair` grants under the new names. That lowering makes this so is assumed. -/
structure Onto (many pair : Spec) : Prop where
  domains : ∀ domain ∈ many.domainIds, fold.domain domain ∈ pair.domainIds
  starts : ∀ domain ∈ many.startable, fold.domain domain ∈ pair.startable
  links : ∀ domain ∈ many.domainIds, ∀ link ∈ many.links domain,
    ∃ renamed ∈ pair.links (fold.domain domain), renamed.mode = link.mode ∧
      fold.target link.target = some renamed.target
  scratch : ∀ domain ∈ many.domainIds,
    .scratch ∈ (many.domain domain).grants → .scratch ∈ (pair.domain (fold.domain domain)).grants
  sockets : ∀ socket ∈ pair.sockets, socket ∈ many.sockets ∧ fold.isShared socket
  system : ∀ tree ∈ many.system, ∃ renamed ∈ pair.system, renamed.root = fold.path tree.root
  regions : pair.regionIds = many.regionIds ∧ ∀ region,
    (pair.region region).perInstance = (many.region region).perInstance ∧
    (pair.region region).file = (many.region region).file.map (fold.path ·)
  rights : ∀ domain ∈ many.domainIds, ∀ region ∈ many.regionIds,
    pair.attainable (fold.domain domain) region = many.attainable domain region
  sites : pair.siteEdges = many.siteEdges
  host : many.hasHost → pair.hasHost ∧ ∀ peer ∈ many.hostPeers, fold.node peer ∈ pair.hostPeers

end Fold
end Difc
