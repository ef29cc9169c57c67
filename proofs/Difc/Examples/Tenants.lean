import Difc.Examples.Script
import Difc.Theorems.Tenants

/-! The host spawns a worker for each tenant, which writes that tenant's folder in /data. -/

namespace Difc.Examples.Tenants
variable (name : Nat → String)

def own (tenant : Nat) : Belongings := { domains := [tenant], folders := [["data", name tenant]] }

def apart (x y : Nat) : Claim := .between (own name x) (own name y) [.host]

def worker (extra : List Resource) (tenant : Nat) : Domain :=
  { grants := .folder .write ["data", name tenant] :: extra, onDemand := true, tags.secrecy := [tenant] }

/-- The policy, written out for `count` tenants, with the claim for two of them. -/
def service (count x y : Nat) (extra : List Resource := []) : Spec where
  domains := (List.range count).map (worker name extra)
  zones := (List.range count).map fun tenant => (["data", name tenant], { tags.secrecy := [tenant] })
  tags := count
  hasHost := true
  host.spawns := List.range count
  claims := [apart name x y]

def letter (tenant : Nat) : String := if tenant = 0 then "A" else "B"

def pair : Spec := service letter 2 0 1

/-- Tenant `x` becomes `A`, and every other `B`. -/
def favouring (x : Nat) : Fold where
  domain tenant := if name tenant = name x then 0 else 1
  isTenantFolder folder := folder = ["data"]
  tenant other := if other = name x then "A" else "B"

variable {name} {count x y tenant : Nat}

private theorem service_ids : (service name count x y).domainIds = List.range count := by simp [Spec.domainIds, service]

private theorem service_domain (known : tenant < count) :
    (service name count x y).domain tenant = worker name [] tenant := by
  simp [Spec.domain, service, known]

private theorem service_callees {caller} : (service name count x y).callees caller = [] :=
  List.filter_eq_nil_iff.mpr fun _ known => by simp [service_domain (List.mem_range.mp (service_ids ▸ known)), worker]

private theorem service_links (known : tenant < count) :
    (service name count x y).links tenant = [{ mode := .both, target := .path ["data", name tenant] [] false }] := by
  simp only [Spec.links, Spec.grantLinks, Spec.relationLinks, service_domain known, service_callees]
  simp [worker, Spec.addLinks, Spec.resourceLinks, Spec.pathTargets, Spec.sureHoles, Subtree.sureHoles, Subtree.holes,
    inertDevices, terminalDevices, Path.widen, Path.isUnder, Permission.mode, service]

private theorem favouring_path :
    (favouring name x).path ["data", name tenant] = ["data", letter ((favouring name x).domain tenant)] := by
  simp [favouring, Fold.path, letter]

private theorem favouring_lt : (favouring name x).domain tenant < 2 := by grind [favouring]

private theorem onto : (favouring name x).Onto (service name count x y) pair where
  domains _ _ := by simp [pair, service_ids, favouring_lt]
  starts _ _ := (by decide +kernel : ∀ domain < 2, domain ∈ pair.startable) _ favouring_lt
  links tenant known := by
    simp [pair, service_links (List.mem_range.mp (service_ids ▸ known)), service_links favouring_lt, Fold.target,
      favouring_path]
  scratch _ known := by simp [service_domain (List.mem_range.mp (service_ids ▸ known)), worker]
  sockets := by simp [(by decide +kernel : pair.sockets = [])]
  system := nofun
  regions := ⟨rfl, fun _ => ⟨rfl, rfl⟩⟩
  rights := nofun
  sites := rfl
  host _ := ⟨rfl, fun peer => by
    simp only [Spec.hostPeers, pair, service_callees]
    cases peer <;> simp [service, Spec.siteIds, Spec.regionIds, Fold.node, favouring_lt]⟩

/-- One check, of the pair, keeps any two of any number of tenants apart. -/
theorem all_stay_apart (count x y : Nat) (differ : name y ≠ name x) :
    ¬ (service name count x y).Leaks (apart name x y) := by
  refine tenants_stay_apart (favouring name x) onto (a := own letter 0) (b := own letter 1) (pairExcept := [.host])
    (by decide +kernel) List.mem_cons_self List.mem_cons_self ?_ ?_ fun node => ?_
  · simp only [Fold.Takes, own, List.forall_mem_singleton, favouring_path]
    simp [favouring]
  · simp only [Fold.Takes, own, List.forall_mem_singleton, favouring_path]
    simp [favouring, differ]
  · cases node <;> simp [Spec.isTrusted, Claim.between, Spec.selects, Fold.node]

def spawnBoth : List Request := [.spawn .host 0 0 {} {} [], .spawn .host 1 0 {} {} []]

theorem flows_through_the_host : pair.Carries (.file ["data", "A", "mail"]) (.actor (.inst 1 0)) :=
  Spec.carries spawnBoth <| Trip.arise (.file ["data", "A", "mail"])
    |>.readBy (.actor (.inst 0 0)) (.folder .write ["data", "A"])
    |>.readBy (.actor .host) (.child (mode := .read) (by decide +kernel) rfl)
    |>.writtenTo (.actor (.inst 1 0)) (.child (mode := .send) (by decide +kernel) rfl)

theorem leaks_by_reading_all_of_data :
    let spec := service letter 2 0 1 [.folder .read ["data"]]
    .claim 0 ∈ spec.violations false ∧ spec.Leaks (apart letter 0 1) :=
  ⟨by decide +kernel, Spec.leaks spawnBoth <|
    (Trip.arise (.file ["data", "A", "mail"])).readBy (.actor (.inst 1 0)) (.folder .read ["data"])⟩

end Difc.Examples.Tenants
