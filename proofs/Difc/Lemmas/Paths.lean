import Difc.Spec.Basic

/-! Facts about paths and their cells. -/

namespace Difc.Path
variable {path root : Path} {roots : List Path}

theorem isIn_iff : isIn path roots ↔ ∃ root ∈ roots, root <+: path := by simp [isIn]

theorem not_isIn_iff : isIn path roots = false ↔ ∀ root ∈ roots, ¬ root <+: path := by simp [isIn]

theorem not_isIn_of_prefix (above : root <+: path) (h : isIn path roots = false) : isIn root roots = false := by
  rw [not_isIn_iff] at *
  exact fun hole member inside => h hole member (inside.trans above)

theorem cell_cons : cell path (root :: roots) =
    if root <+: path ∧ (cell path roots).length < root.length then root else cell path roots := by
  simp [cell]

theorem cell_prefix (path : Path) (roots : List Path) : cell path roots <+: path := by
  induction roots with
  | nil => exact List.nil_prefix
  | cons root roots ih => rw [cell_cons]; split <;> simp_all

theorem cell_mem (path : Path) (roots : List Path) : cell path roots ∈ [] :: roots := by
  induction roots with
  | nil => simp [cell]
  | cons root roots ih => rw [cell_cons]; grind

theorem prefix_cell (member : root ∈ [] :: roots) (above : root <+: path) : root <+: cell path roots := by
  refine List.prefix_of_prefix_length_le above (cell_prefix ..) ?_
  induction roots with
  | nil => simp_all
  | cons other roots ih => rw [cell_cons]; grind

/-- A path between a file and its cell is in the same cell. -/
theorem cell_eq (lower : cell path roots <+: root) (upper : root <+: path) : cell root roots = cell path roots :=
  (prefix_cell (cell_mem ..) ((cell_prefix ..).trans upper)).eq_of_length_le
    (prefix_cell (cell_mem ..) lower).length_le

theorem cell_cell : cell (cell path roots) roots = cell path roots := cell_eq List.prefix_rfl (cell_prefix ..)

end Difc.Path
