package bus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/clock"
)

const (
	pingInterval  = 5 * time.Second
	maxPingsOut   = 3
	reconnectWait = 500 * time.Millisecond
	dialTimeout   = 5 * time.Second
)

// Connect is for daemons. It fails only on wrong settings: while NATS is down
// or refuses us it goes on trying, and logs why. Options in extra win, so a
// caller may take over the connect and reconnect handlers.
func Connect(settings Settings, name string, log *slog.Logger, extra ...nats.Option) (*nats.Conn, error) {
	servers, options, err := settings.dialOptions()
	if err != nil {
		return nil, err
	}
	events := &errorLog{log: log.With("nats", withoutSecrets(servers))}
	options = append(options,
		nats.RetryOnFailedConnect(true),
		nats.IgnoreAuthErrorAbort(),
		nats.ConnectHandler(events.connected),
		nats.ReconnectHandler(events.connected),
		nats.DisconnectErrHandler(events.report),
		nats.ReconnectErrHandler(events.report),
		// A denied publish shows only here; to the sender it looks like a timeout.
		nats.ErrorHandler(func(conn *nats.Conn, _ *nats.Subscription, err error) { events.report(conn, err) }),
	)
	return dial(servers, name, append(options, extra...))
}

// Await is Connect for the orchestrator, which can do nothing without NATS: it
// returns once it is connected, to a server that is new enough.
func Await(ctx context.Context, settings Settings, name string, log *slog.Logger) (*nats.Conn, error) {
	conn, err := Connect(settings, name, log)
	if err != nil {
		return nil, err
	}
	for err == nil {
		if version := conn.ConnectedServerVersion(); version != "" {
			if err = CheckServerVersion(version); err == nil {
				return conn, nil
			}
			break
		}
		if !clock.Sleep(ctx, reconnectWait/5) {
			err = ctx.Err()
		}
	}
	conn.Close()
	return nil, err
}

// Connected is a health check.
func Connected(conn *nats.Conn) error {
	if !conn.IsConnected() {
		return errors.New("not connected")
	}
	return nil
}

// Dial is for commands. It fails at once when NATS cannot be reached, and
// outlasts a restart of the server afterwards. After a request that timed out,
// ask Denied whether that was the reason.
func Dial(settings Settings, name string, extra ...nats.Option) (*nats.Conn, error) {
	servers, options, err := settings.dialOptions()
	if err != nil {
		return nil, err
	}
	options = append(options, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	return dial(servers, name, append(options, extra...))
}

// Denied returns an error if the server has refused something that conn sent.
// A refusal is known once conn.Flush has returned.
func Denied(conn *nats.Conn) error {
	if err := conn.LastError(); errors.Is(err, nats.ErrPermissionViolation) {
		return explain(err)
	}
	return nil
}

func dial(servers, name string, options []nats.Option) (*nats.Conn, error) {
	if err := checkURLs(servers); err != nil {
		return nil, err
	}
	conn, err := nats.Connect(servers, append([]nats.Option{
		nats.Name(name),
		nats.Timeout(dialTimeout),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(reconnectWait),
		nats.ReconnectJitter(reconnectWait/2, reconnectWait),
		nats.PingInterval(pingInterval),
		nats.MaxPingsOutstanding(maxPingsOut),
	}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", withoutSecrets(servers), explain(err))
	}
	return conn, nil
}

// explain adds the next move to the errors that people meet.
func explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fmt.Errorf("%w; name the server's CA with --credentials or --nats-ca, and use an address that its certificate lists", err)
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("%w; the credentials are missing, unknown or revoked: an admin makes new ones with \"pvectl credentials create\"", err)
	case errors.Is(err, nats.ErrPermissionViolation):
		return fmt.Errorf("the role of these credentials does not allow that (%w); an admin makes others with \"pvectl credentials create\"", err)
	case errors.Is(err, nats.ErrNoServers):
		return fmt.Errorf("%w; check that pve-orchestrator runs, and that NATS_URL or --credentials names it", err)
	}
	return err
}

// errorLog logs a lasting error once a minute, not on each attempt.
type errorLog struct {
	log *slog.Logger

	mu       sync.Mutex
	last     string
	lastTime time.Time
}

func (t *errorLog) connected(*nats.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = ""
	t.log.Info("connected to NATS")
}

func (t *errorLog) report(_ *nats.Conn, err error) {
	if err == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err.Error() == t.last && time.Since(t.lastTime) < time.Minute {
		return
	}
	t.last, t.lastTime = err.Error(), time.Now()
	t.log.Warn("trouble with NATS", "error", explain(err))
}
