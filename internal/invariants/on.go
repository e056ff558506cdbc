//go:build invariants || race

package invariants

// Enabled says whether the costly checks are compiled in.
const Enabled = true
