package invariants

// Assert panics unless an invariant holds. Call it only if Enabled.
func Assert(holds bool, invariant string) {
	if !holds {
		panic("headrace: broken invariant: " + invariant)
	}
}
