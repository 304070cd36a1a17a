package daemon

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

type logSettings struct {
	level, format string
}

func (s *logSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.level, "log-level", "info", "least `level` to log: debug, info, warn or error")
	flags.StringVar(&s.format, "log-format", "text", "log `format`: text or json")
}

func (s *logSettings) logger(out io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(s.level), "ing"))) != nil {
		return nil, Settingf("log-level", "%q is no level; use debug, info, warn or error", s.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(s.format) {
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	case "text":
		if os.Getenv("JOURNAL_STREAM") != "" {
			options.ReplaceAttr = dropTime // the journal stamps each line itself
		}
		return slog.New(slog.NewTextHandler(out, options)), nil
	}
	return nil, Settingf("log-format", "%q is no format; use text or json", s.format)
}

func dropTime(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}
