package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// SettingError says that a setting is wrong, and which.
type SettingError struct {
	Flag string // without dashes; empty when Err names the culprit itself
	Err  error
}

// Settingf returns a SettingError for the named flag.
func Settingf(flag, format string, args ...any) error {
	return &SettingError{Flag: flag, Err: fmt.Errorf(format, args...)}
}

func (e *SettingError) Error() string {
	if e.Flag == "" {
		return e.Err.Error()
	}
	return "--" + e.Flag + ": " + e.Err.Error()
}

func (e *SettingError) Unwrap() error { return e.Err }

// EnvPrefix returns how the variables of a program begin.
func EnvPrefix(program string) string { return EnvName("", program) + "_" }

// EnvName returns the variable that stands for a flag.
func EnvName(prefix, flag string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Parse reads args, and then the environment for the flags that args left out.
func Parse(flags *pflag.FlagSet, args []string, prefix string) error {
	flags.SetOutput(io.Discard)
	flags.Usage = func() {}
	if err := flags.Parse(args); err != nil {
		return &SettingError{Err: fmt.Errorf("%w; see --help", err)}
	}
	if flags.NArg() > 0 {
		return &SettingError{Err: fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))}
	}
	return ReadEnvironment(flags, prefix)
}

// ReadEnvironment sets each flag that was not given from its variable. An
// empty variable counts as unset.
func ReadEnvironment(flags *pflag.FlagSet, prefix string) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		value := strings.TrimSpace(os.Getenv(EnvName(prefix, flag.Name)))
		if flag.Changed || value == "" || !isSetting(flag) {
			return
		}
		if flag.Value.Type() == "bool" {
			value = plainBool(value)
		}
		if err := flags.Set(flag.Name, value); err != nil {
			errs = append(errs, Settingf(flag.Name, "%q is not a valid %s", value, flag.Value.Type()))
		}
	})
	return errors.Join(errs...)
}

func isSetting(flag *pflag.Flag) bool { return flag.Name != "help" && flag.Name != "version" }

// plainBool maps the words that people write in settings files to Go's.
func plainBool(value string) string {
	switch strings.ToLower(value) {
	case "yes", "on", "true":
		return "true"
	case "no", "off", "false":
		return "false"
	}
	return value
}

// unknownVariables lists the variables with our prefix that match no flag.
// They may be typos, or settings of a later release, so they only warn.
func unknownVariables(flags *pflag.FlagSet, prefix string) []string {
	known := map[string]bool{}
	flags.VisitAll(func(flag *pflag.Flag) { known[EnvName(prefix, flag.Name)] = true })
	var unknown []string
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, prefix) && !known[name] {
			unknown = append(unknown, name)
		}
	}
	return unknown
}
