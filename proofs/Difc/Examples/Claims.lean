import Difc.Examples.Script
import Difc.Theorems.Runs

/-! Records may reach the network only through a redactor. -/

namespace Difc.Examples.Claims

def record : Place := .file ["records", "ann"]

def claim : Claim := { sources := [.file ["records"]], targets := [.net], exceptThrough := [.domain 1] }

/-- A reader, a redactor and an uploader in a pipeline, each with what a case adds to it. -/
def pipeline (reader uploader : Domain := {}) : Spec where
  domains := [
    { reader with grants := .folder .read ["records"] :: .descriptor 1 (.toPipe 1) :: reader.grants },
    { grants := [.descriptor 1 (.toPipe 2)] },
    { uploader with grants := .connect (.port 443) :: uploader.grants }]
  claims := [claim]

def launch : List Request := [.start 0 0, .start 1 0, .start 2 0]

theorem holds : ¬ pipeline.Leaks claim := claims_hold (hasPair := false) (by decide +kernel) claim (by decide +kernel)

/-- The claim does not hold for want of any flow. -/
theorem flows_through_the_redactor : pipeline.Carries record .net :=
  Spec.carries launch <| Trip.arise record
    |>.readBy (.actor (.inst 0 0)) (.folder .read ["records"])
    |>.writtenTo (.actor (.inst 1 0)) .stdout
    |>.writtenTo (.actor (.inst 2 0)) .stdout
    |>.writtenTo .net (.port 443)

theorem leaks_by_a_shared_folder :
    let spec := pipeline { grants := [.folder .write ["var", "cache"]] } { grants := [.folder .read ["var"]] }
    spec.violations false = [.claim 0] ∧ spec.Leaks claim :=
  ⟨by decide +kernel, Spec.leaks launch <| Trip.arise record
    |>.readBy (.actor (.inst 0 0)) (.folder .read ["records"])
    |>.writtenTo (.file ["var", "cache", "copy"]) (.folder .write ["var", "cache"])
    |>.readBy (.actor (.inst 2 0)) (.folder .read ["var"])
    |>.writtenTo .net (.port 443)⟩

theorem leaks_by_a_child_and_a_new_region :
    let spec := pipeline { requests.spawns := [2] } { onDemand := true }
    spec.violations false = [.claim 0] ∧ spec.Leaks claim :=
  ⟨by decide +kernel, Spec.leaks
    [.start 0 0, .spawn (.inst 0 0) 2 0 {} {} [], .createRegion (.inst 0 0) 7 {}, .mapMade (.inst 0 0) 7 true,
      .mapMade (.inst 2 0) 7 false] <| Trip.arise record
    |>.readBy (.actor (.inst 0 0)) (.folder .read ["records"])
    |>.writtenTo (.made 7) (.handle (mode := .both) (by decide +kernel) rfl)
    |>.readBy (.actor (.inst 2 0)) (.handle (mode := .read) (by decide +kernel) rfl)
    |>.writtenTo .net (.port 443)⟩

end Difc.Examples.Claims
