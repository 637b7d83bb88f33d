package dashboard

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
	"hilrig/rig/report"
)

const (
	cookieName    = "rig_session"
	sessionLife   = 7 * 24 * time.Hour
	sessionsOfOne = 20
)

// session stands for a member's secret. A browser sends cookies to every port
// of a host, so the secret itself is never one.
type session struct {
	name, secret string
	ends         time.Time
}

// sessions last no longer than the process.
type sessions struct {
	mu      sync.Mutex
	byToken map[string]session
	tokens  map[string][]string // by name, the oldest first
}

func (s *sessions) add(name, secret string) (token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byToken == nil {
		s.byToken, s.tokens = map[string]session{}, map[string][]string{}
	}
	token = rand.Text()
	s.byToken[token], s.tokens[name] = session{name, secret, time.Now().Add(sessionLife)}, append(s.tokens[name], token)
	if own := s.tokens[name]; len(own) > sessionsOfOne {
		delete(s.byToken, own[0])
		s.tokens[name] = slices.Delete(own, 0, 1)
	}
	return token
}

// of returns the session that a request's cookie names, and with end removes it.
func (s *sessions) of(r *http.Request, end bool) session {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return session{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.byToken[cookie.Value]
	if end || time.Now().After(found.ends) {
		delete(s.byToken, cookie.Value)
		return session{}
	}
	return found
}

// verify admits a viewer, a user or an admin.
func (d *Dashboard) verify(name, secret string) (wire.Party, bool) {
	who, known := d.lab.Verify(name, secret)
	return who, known && lab.Allow(who, lab.Viewer, "") == nil
}

// member is who signed a request in, or gave a name and secret with it as programs do.
func (d *Dashboard) member(r *http.Request) (wire.Party, bool) {
	if name, secret, given := r.BasicAuth(); given {
		return d.verify(name, secret)
	}
	s := d.sessions.of(r, false)
	return d.verify(s.name, s.secret)
}

func (d *Dashboard) forMembers(handle func(visit)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		who, admitted := d.member(r)
		if !admitted {
			signInPage(w, r, r.URL.RequestURI(), "")
			return
		}
		handle(visit{w, r, who, func() bool { _, still := d.member(r); return still }})
	}
}

func signInPage(w http.ResponseWriter, r *http.Request, next, refusal string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(http.StatusUnauthorized)
	visit{ResponseWriter: w, Request: r}.page("Sign in", false, func(p *report.Page) {
		p.HTML(`<form id="sign-in" class="card" method="post" action="/sign-in"><h1>Sign in</h1>`)
		p.HTML(`<p id="refusal" class="fail" role="alert">%s</p>`, refusal)
		p.HTML(`<label>Your lab file, which <code>rig invite</code> wrote<input id="file" type="file"></label>`+
			`<p class="soft">Or copy these two from it:</p>`+
			`<label>name<input name="name" autocomplete="username" required></label>`+
			`<label>secret<input name="secret" type="password" autocomplete="current-password" required></label>`+
			`<input type="hidden" name="next" value="%s"><button>Sign in</button></form>`, next)
	})
}

func (d *Dashboard) signIn(w http.ResponseWriter, r *http.Request) {
	name, secret, next := strings.TrimSpace(r.PostFormValue("name")), strings.TrimSpace(r.PostFormValue("secret")), r.PostFormValue("next")
	if _, admitted := d.verify(name, secret); !admitted {
		d.log.Warn("sign-in refused", "who", fmt.Sprintf("%.64s", name), "from", r.RemoteAddr)
		signInPage(w, r, next, "The lab knows no viewer, user or admin with that name and secret. The file may have been revoked, or be an agent's.")
		return
	}
	d.log.Info("signed in", "who", name, "from", r.RemoteAddr)
	setCookie(w, r, d.sessions.add(name, secret), sessionLife)
	// Only a path on this server will do.
	to, err := url.Parse(next)
	if err != nil {
		to = &url.URL{}
	}
	local := url.URL{Path: "/" + strings.TrimLeft(to.Path, "/"), RawQuery: to.RawQuery}
	http.Redirect(w, r, local.String(), http.StatusSeeOther)
}

func (d *Dashboard) signOut(w http.ResponseWriter, r *http.Request) {
	d.sessions.of(r, true)
	setCookie(w, r, "", -time.Second)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// The cookie is Lax, so that links work from CI's pages and from a report in its sandbox.
func setCookie(w http.ResponseWriter, r *http.Request, token string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: token, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
	})
}
