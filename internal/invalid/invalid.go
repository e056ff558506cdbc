// Package invalid builds the error that every package returns for a setting
// that is out of range.
package invalid

import "fmt"

// FieldError reports a setting with a value that cannot be used.
type FieldError struct {
	Field string // with its type, such as "Exponential.Jitter"
	Value any
	Want  string // what is allowed, such as "0 to 1"
}

func (e *FieldError) Error() string {
	return fmt.Sprintf("%s is %v, want %s", e.Field, e.Value, e.Want)
}

// Permanent tells package restart that trying again cannot help.
func (e *FieldError) Permanent() bool { return true }

// Field returns a *FieldError.
func Field(field string, value any, want string) error {
	return &FieldError{Field: field, Value: value, Want: want}
}

// Unless returns nil if ok, and otherwise what Field does. A Validate method
// joins one call for each rule. It is generic so that a valid value is not boxed.
func Unless[T any](ok bool, field string, value T, want string) error {
	if ok {
		return nil
	}
	return Field(field, value, want)
}
