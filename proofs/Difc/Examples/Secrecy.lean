import Difc.Examples.Script
import Difc.Theorems.Runs

/-! A reader of tagged records pipes them into a publisher. -/

namespace Difc.Examples.Secrecy

def pii : Tag := 0

def record : Place := .file ["records", "ann"]

def publishing (capabilities : List Capability) : Spec where
  domains := [
    { grants := [.folder .read ["records"], .descriptor 1 (.toPipe 1)], tags.secrecy := [pii] },
    { grants := [.connect (.port 443)], capabilities }]
  zones := [(["records"], { tags.secrecy := [pii] })]
  tags := 1

def declassifying : Spec := publishing [.plus pii, .minus pii]

theorem kept : ¬ declassifying.Loses pii := secrecy_is_kept (hasPair := false) (by decide +kernel) pii

theorem flows_through_the_holder : declassifying.Carries record .net :=
  Spec.carries [.start 0 0, .start 1 0] <| Trip.arise record
    |>.readBy (.actor (.inst 0 0)) (.folder .read ["records"])
    |>.writtenTo (.actor (.inst 1 0)) .stdout
    |>.writtenTo .net (.port 443)

theorem lost_without_the_minus :
    let spec := publishing [.plus pii]
    spec.violations false = [.link 0] ∧ spec.Loses pii :=
  ⟨by decide +kernel, Spec.loses [.start 0 0, .start 1 0] <| Trip.arise record
    |>.readBy (.actor (.inst 0 0)) (.folder .read ["records"])
    |>.writtenTo (.actor (.inst 1 0)) .stdout
    |>.writtenTo .net (.port 443)⟩

/-- The publisher cannot shed its minus and go on: its pipe and its socket are in the way. -/
theorem the_holder_keeps_its_minus :
    (declassifying.monitorAfter [.start 1 0]).permits declassifying (.drop (.inst 1 0) [] [.minus pii]) = false := by
  decide +kernel

end Difc.Examples.Secrecy
