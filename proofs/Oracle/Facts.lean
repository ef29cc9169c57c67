import Difc.Flows.Verify
import Difc.Machine.Monitor

/-! The model's answer to each kind of question, as a set of facts. `compare/src/` words the
answers of difc-core in the same way. -/

namespace Oracle
open Difc

def fact (name : String) (holds : Bool) : List String := if holds then [name] else []

instance : ToString Right := ⟨fun | .none => "none" | .read => "r" | .readWrite => "rw"⟩

instance : ToString Capability := ⟨fun | .plus tag => s!"{tag}+" | .minus tag => s!"{tag}-"⟩

instance : ToString Node where
  toString
    | .domain domain => s!"domain{domain}"
    | .region region => s!"region{region}"
    | .file path => "/" ++ "/".intercalate path
    | .net => "net"
    | .site site => s!"site{site}"
    | .terminal => "terminal"
    | .host => "host"

instance : ToString Violation where
  toString
    | .link domain => s!"link:{domain}"
    | .specialFile region => s!"special-file:{region}"
    | .mapping region => s!"mapping:{region}"
    | .claim claim => s!"claim:{claim}"
    | .tenants => "tenants"

instance : ToString Actor := ⟨fun | .host => "host" | .inst _ serial => toString serial⟩

def levelFacts (count : Nat) (above : List (Level × Level)) (stated : List (Option Level))
    (calls : List (Nat × Nat)) : List String :=
  if !Order.isValid count above then ["no-order"] else
    let (order, all) := (Order.new count above, List.range (count + 2))
    let inferred := (List.range stated.length).mapM (order.infer stated calls)
    s!"bottom:{order.bottom}" ::
    inferred.elim ["no-bound"] (·.zipIdx.map fun (level, domain) => s!"inferred:{domain}:{level}") ++
    all.flatMap fun a => all.flatMap fun b =>
      fact s!"le:{a}:{b}" (order.le a b) ++ (order.meet [a, b]).elim [] fun meet => [s!"meet:{a}:{b}:{meet}"]

def categoryFacts (p q : Categories) : List String :=
  s!"category-right:{p.right q.label}" ::
  fact "category-flow" (p.label.flowsTo q.label) ++ fact "category-read" (p.mayRead q.label) ++
  fact "category-write" (p.mayWrite q.label) ++ fact "category-send" (p.maySend q) ++
  fact "category-spawn" (p.maySpawn q)

def tagFacts (p q : Tags) (capability : Capability) : List String :=
  s!"tag-right:{p.right q.label}" :: s!"tag-attainable:{p.attainableRight q.label}" ::
  fact "tag-flow" (p.label.flowsTo q.label) ++ fact "tag-read" (p.mayRead q.label) ++
  fact "tag-write" (p.mayWrite q.label) ++ fact "tag-send" (p.maySend q) ++ fact "tag-spawn" (p.maySpawn q) ++
  fact "tag-become" (p.mayBecome q.label) ++ fact "tag-pass" (p.mayPass capability q)

def specFacts (spec : Spec) (hasPair : Bool) : List String :=
  let violations := spec.violations hasPair
  fact "verified" violations.isEmpty ++ violations.map (s!"violation:{·}") ++
  spec.edges.map (fun (a, b) => s!"edge:{a}>{b}") ++
  spec.startable.map (s!"startable:{·}") ++
  spec.domainIds.flatMap fun domain =>
    spec.regionIds.map (fun region =>
      s!"right:{domain}:{region}:{spec.right domain region}:{spec.attainable domain region}") ++
    (spec.links domain).flatMap fun link =>
      ((spec.peers link.target).filter (!spec.judge domain link ·)).map (s!"denied:{domain}:{·}")

/-- The labels of the actors that run, and what may pass between them. -/
def monitorFacts (spec : Spec) (m : Monitor) : List String :=
  m.running.flatMap fun actor =>
    let this := m.subject actor
    (if actor = .host then [] else
      this.tags.label.secrecy.map (s!"secrecy:{actor}:{·}") ++
      this.tags.label.integrity.map (s!"integrity:{actor}:{·}") ++
      (this.categories.label.secrecy ++ this.categories.label.integrity).map (s!"category:{actor}:{·}") ++
      (this.categories.owns.map toString ++ this.tags.capabilities.map toString).map (s!"privilege:{actor}:{·}")) ++
    m.running.flatMap fun other =>
      fact s!"message:{actor}>{other}" (m.mayMessage spec actor other) ++
      fact s!"join:{actor}:{other}" (m.allows spec actor .read (.actor other))

def runFacts (spec : Spec) (requests : List Request) : List String :=
  let (m, granted) := requests.zipIdx.foldl (init := (Monitor.initial spec, [])) fun (m, granted) (request, index) =>
    if m.permits spec request then (m.after spec request, s!"granted:{index}" :: granted) else (m, granted)
  granted ++ monitorFacts spec m

end Oracle
