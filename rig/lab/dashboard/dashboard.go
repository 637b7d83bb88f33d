// Package dashboard shows a lab in a browser, and to Prometheus. It changes nothing in the lab.
package dashboard

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	_ "embed" // for the style sheet and the script
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"hilrig/rig/lab/server"
	"hilrig/rig/lab/wire"
	"hilrig/rig/report"
)

var (
	//go:embed assets/dashboard.css
	style string
	//go:embed assets/dashboard.js
	script string
)

// Config is how a dashboard runs.
type Config struct {
	// Listen is its address. Any but a loopback one gets TLS.
	Listen string
	// Cert and Key name PEM files to use in place of the lab's own certificate. They turn TLS on.
	Cert, Key string
	Log       *slog.Logger
}

// Dashboard is one that is being served.
type Dashboard struct {
	URL string
	// Fingerprint is the SHA-256 of its certificate, or "" without TLS.
	Fingerprint string

	lab      *server.Server
	log      *slog.Logger
	sessions sessions
	web      *http.Server
}

// Start serves until Close.
func Start(lab *server.Server, config Config) (*Dashboard, error) {
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, fmt.Errorf("dashboard: %w; give --dashboard another address, or off", err)
	}
	d := &Dashboard{URL: "http://" + listener.Addr().String(), lab: lab, log: config.Log}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() || config.Cert != "" {
		load := lab.Certificate
		if config.Cert != "" {
			load = func() (tls.Certificate, error) { return tls.LoadX509KeyPair(config.Cert, config.Key) }
		}
		certificate, err := load()
		if err != nil {
			listener.Close()
			return nil, fmt.Errorf("dashboard: read the certificate: %w", err)
		}
		d.URL, d.Fingerprint = "https://"+listener.Addr().String(), fmt.Sprintf("%x", sha256.Sum256(certificate.Certificate[0]))
		// It offers no HTTP/2, which would be more code for strangers to reach.
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	}
	d.web = &http.Server{
		Handler: d.routes(), ReadTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return lab.Context() },
		ErrorLog:    slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug),
	}
	go func() { _ = d.web.Serve(listener) }() // which ends only with Close
	return d, nil
}

// Close drops every connection.
func (d *Dashboard) Close() { d.web.Close() }

// visit is one request of a member's.
type visit struct {
	http.ResponseWriter
	*http.Request
	who wire.Party
	// welcome is false once the member has been revoked, or has signed out.
	welcome func() bool
}

func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(visit){
		"GET /{$}":                     d.overview,
		"GET /console/{agent}/{board}": d.console,
		"GET /output/{agent}/{board}":  d.output,
		"GET /history":                 d.history,
		"GET /case":                    d.oneCase,
		"GET /runs/{id}/{file...}":     d.runFile,
		"GET /metrics":                 d.metrics,
	} {
		mux.Handle(pattern, d.forMembers(handle))
	}
	mux.HandleFunc("POST /sign-in", d.signIn)
	mux.HandleFunc("POST /sign-out", d.signOut)
	guarded := http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, 16<<10))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("X-Frame-Options", "DENY")
		w.Header().Set("Referrer-Policy", "same-origin")
		guarded.ServeHTTP(w, r)
	})
}

// page writes the frame around a body. A live one is fetched again every few seconds.
func (v visit) page(title string, live bool, body func(*report.Page)) {
	v.ResponseWriter.Header().Set("Content-Type", "text/html; charset=utf-8")
	p := report.NewServedPage(v.ResponseWriter, title+" · rig lab", style, script)
	p.HTML(`<header><nav class="wide"><b>rig lab</b>`)
	if v.who.Name != "" {
		p.HTML(`<a href="/">Boards and queue</a><a href="/history">History</a><span id="stale" role="status"></span>`+
			`<form method="post" action="/sign-out"><span class="soft">%s, %s</span> <button>Sign out</button></form>`, v.who.Name, string(v.who.Role))
	}
	p.HTML(`</nav></header><main data-live="%s">`, fmt.Sprint(live))
	body(p)
	p.HTML("</main>")
	_ = p.Close() // the browser has gone
}

// refuse is a page that says why there is none.
func (v visit) refuse(status int, err error) {
	v.ResponseWriter.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.WriteHeader(status)
	v.page(http.StatusText(status), false, func(p *report.Page) {
		p.HTML(`<h2>%s</h2><p class="card">%s</p>`, http.StatusText(status), err.Error())
	})
}

// table writes a titled table of rows, or else says that there are none.
func table[T any](p *report.Page, id, title, none string, heads []string, rows []T, row func(T)) {
	p.HTML(`<section id="%s"><h2>%s</h2><div class="card">`, id, title)
	defer p.HTML("</div></section>")
	if len(rows) == 0 {
		p.HTML(`<p class="soft">%s</p>`, none)
		return
	}
	p.HTML("<table><thead><tr>")
	for _, head := range heads {
		p.HTML(`<th scope="col">%s</th>`, head)
	}
	p.HTML("</tr></thead><tbody>")
	for _, r := range rows[:min(len(rows), maxRows)] {
		p.HTML("<tr>")
		row(r)
		p.HTML("</tr>")
	}
	p.HTML("</tbody></table>")
	if len(rows) > maxRows {
		p.HTML(`<p class="soft">and %s more</p>`, report.Grouped(len(rows)-maxRows))
	}
}

const maxRows = 1000

// when writes a time in the server's zone.
func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("Jan 2 15:04:05 MST")
}
