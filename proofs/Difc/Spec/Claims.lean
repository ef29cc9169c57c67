import Difc.Spec.Basic

/-! What a claim says about each node. Mirrors `Graph::select` and `Query::new`. -/

namespace Difc.Spec
variable (spec : Spec)

def selects : Selection → Node → Bool
  | .domain a, .domain b | .region a, .region b => a = b
  | .file root, .file path => root.isPrefixOf path
  | .net, .net | .terminal, .terminal | .host, .host => true
  -- Only a label on a loopback port takes it out of the network.
  | .net, .site site => (spec.site site).own.isNone || !(spec.site site).endpoint.isLoopback
  | .endpoint endpoint, .site site => (spec.site site).endpoint.mayBe endpoint
  | .endpoint endpoint, .net => (spec.findSite endpoint).isNone
  | .tag tag, node => tag ∈ (spec.party node).tags.label.secrecy
  | .category category, node =>
    let label := (spec.party node).categories.label
    category ∈ label.secrecy || category ∈ label.integrity
  | .outside, .domain _ | .outside, .region _ => false
  | .outside, _ => true
  | _, _ => false

/-- The files that the regions among a claim's sources are filled from. -/
def sourceFiles (claim : Claim) : List Path :=
  claim.sources.filterMap fun | .region region => (spec.region region).file | _ => none

def isSource (claim : Claim) (node : Node) : Bool :=
  claim.sources.any (spec.selects · node) || (spec.sourceFiles claim).any (node = .file ·)

/-- To trust an endpoint is to trust no other name of it. -/
def isTrusted (claim : Claim) (node : Node) : Bool :=
  claim.exceptThrough.any fun
    | .endpoint endpoint => node = (spec.findSite endpoint).elim .net .site
    | selection => spec.selects selection node

/-- What a target leaves out. `outside` is not what is trusted, nor the files that are sources.
`net` is not an endpoint that is excepted by name. -/
def isExempt (claim : Claim) : Selection → Node → Bool
  | .outside, .file path =>
    spec.isTrusted claim (.file path) || claim.sources.any (spec.selects · (.file path)) ||
    path.isIn (spec.sourceFiles claim)
  | .outside, node => spec.isTrusted claim node
  | .net, .site site => .endpoint (spec.site site).endpoint ∈ claim.exceptThrough
  | _, _ => false

/-- The claim says that the data must not arrive at `node`. -/
def forbids (claim : Claim) (node : Node) : Bool :=
  claim.targets.any fun target => spec.selects target node && !spec.isExempt claim target node

end Difc.Spec
