package webhooks

import "github.com/capiguard/capiguard/internal/policy"

// Mode says what a denial does to a write: enforce, warn or off. It is a flag's value.
type Mode string

// Set implements pflag.Value.
func (m *Mode) Set(value string) error {
	if err := policy.Mode(value).Validate(); err != nil {
		return err
	}
	*m = Mode(value)
	return nil
}

// String implements pflag.Value.
func (m *Mode) String() string { return string(*m) }

// Type implements pflag.Value.
func (*Mode) Type() string { return "mode" }
