package server

import (
	"fmt"
	"log/slog"
	"sync/atomic"
)

// logger passes the server's log to slog. The server reports a failed start
// only as a fatal line, so the first of those is kept.
type logger struct {
	log   *slog.Logger
	fatal atomic.Pointer[error]
}

func newLogger(log *slog.Logger) *logger { return &logger{log: log.With("part", "nats")} }

func (l *logger) failure() error {
	if err := l.fatal.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *logger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if !l.fatal.CompareAndSwap(nil, &err) {
		l.log.Error(err.Error())
	}
}

func (l *logger) Errorf(format string, args ...any)  { l.log.Error(fmt.Sprintf(format, args...)) }
func (l *logger) Warnf(format string, args ...any)   { l.log.Warn(fmt.Sprintf(format, args...)) }
func (l *logger) Noticef(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l *logger) Debugf(string, ...any)              {}
func (l *logger) Tracef(string, ...any)              {}
