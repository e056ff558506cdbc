// Prints restart-strategy vectors (JSON Lines) by asking a real Flink 2.2.0.
// Usage: java -cp "$FLINK_LIB/*" RestartVectors.java SEED COUNT
// The fixed cases come first, then COUNT random ones. Format: ../README.md
import java.time.Duration;
import java.util.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.executiongraph.failover.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.util.clock.ManualClock;

public class RestartVectors {
    static final String FIXED = "fixed-delay", RATE = "failure-rate", EXP = "exponential-delay";
    static final Map<String, List<String>> PARAMS = Map.of(
        FIXED, List.of("attempts", "delay"),
        RATE, List.of("max-failures-per-interval", "failure-rate-interval", "delay"),
        EXP, List.of("initial-backoff", "max-backoff", "backoff-multiplier", "reset-backoff-threshold",
            "jitter-factor", "attempts-before-reset-backoff"));
    static final ObjectMapper JSON = new ObjectMapper();
    static final Exception CAUSE = new Exception();

    /** Values are given in the order of PARAMS; null or missing means "leave unset". */
    static Map<String, String> conf(String type, Object... values) {
        Map<String, String> c = new LinkedHashMap<>(Map.of("restart-strategy.type", type));
        for (int i = 0; i < values.length; i++)
            if (values[i] != null) c.put("restart-strategy." + type + "." + PARAMS.get(type).get(i), "" + values[i]);
        return c;
    }

    static RestartBackoffTimeStrategy build(Map<String, String> conf, ManualClock clock) throws Exception {
        var s = RestartBackoffTimeStrategyFactoryLoader
            .createRestartBackoffTimeStrategyFactory(Configuration.fromMap(conf), new Configuration(), false).create();
        for (var f : s.getClass().getDeclaredFields())
            if (f.getName().equals("clock")) { f.setAccessible(true); f.set(s, clock); }
        return s;
    }

    /** Chooses the time of failure i, knowing the previous failure's time and back-off. */
    interface When { long at(int i, long previous, long backoff); }

    static Map<String, Object> head(String kind, String name, Map<String, String> conf) {
        Map<String, Object> v = new LinkedHashMap<>();
        v.put("kind", kind);
        v.put("name", name);
        v.put("config", conf);
        return v;
    }

    static void run(String name, Map<String, String> conf, int n, When when) throws Exception {
        var v = head("sequence", name, conf);
        var clock = new ManualClock();
        try {
            var s = build(conf, clock);
            List<Object> failures = new ArrayList<>();
            long now = 0, backoff = 0;
            for (int i = 0; i < n; i++) {
                long at = when.at(i, now, backoff);
                clock.advanceTime(Duration.ofMillis(at - now));
                now = at;
                boolean fresh = s.notifyFailure(CAUSE), can = s.canRestart();
                backoff = s.getBackoffTime();
                failures.add(Arrays.asList(at, fresh, can, can ? backoff : null));
                if (!can) break; // the job has failed for good
            }
            v.put("failures", failures);
        } catch (RuntimeException | OutOfMemoryError e) {
            v.put("error", e.getClass().getSimpleName());
        }
        System.out.println(JSON.writeValueAsString(v));
    }

    static void at(String name, Map<String, String> conf, long... times) throws Exception {
        run(name, conf, times.length, (i, p, b) -> times[i]);
    }

    /** A crash loop: each failure comes 1 ms after the restart. */
    static void loop(String name, Map<String, String> conf, int n) throws Exception {
        run(name, conf, n, (i, p, b) -> i == 0 ? 0 : p + b + 1);
    }

    /** Jitter cannot be seeded, so sample often enough to see both ends of each range. */
    static void jitter(String name, Map<String, String> conf, int... attempts) throws Exception {
        var clock = new ManualClock();
        var s = build(conf, clock);
        Duration step = Duration.ofMinutes(3), reset = Duration.ofMinutes(64);
        Map<Integer, LongSummaryStatistics> seen = new TreeMap<>();
        for (int a : attempts) seen.put(a, new LongSummaryStatistics());
        for (int trial = 0; trial < 300_000; trial++, clock.advanceTime(reset))
            for (int a = 1; a <= attempts[attempts.length - 1]; a++, clock.advanceTime(step)) {
                s.notifyFailure(CAUSE);
                if (seen.containsKey(a)) seen.get(a).accept(s.getBackoffTime());
            }
        var v = head("jitter", name, conf);
        v.put("bounds", seen.entrySet().stream()
            .map(e -> List.of(e.getKey(), e.getValue().getMin(), e.getValue().getMax())).toList());
        System.out.println(JSON.writeValueAsString(v));
    }

    static void fixedCases() throws Exception {
        int max = Integer.MAX_VALUE;
        for (String none : List.of("none", "off", "disable")) at(none, conf(none), 0);
        at("unknown-type", conf("fallback"), 0);

        loop("fixed/defaults", conf(FIXED), 5);
        loop("fixed/docs-example", conf(FIXED, 3, "10 s"), 6);
        for (int n : new int[] {-1, 0, 1, max}) loop("fixed/attempts=" + n, conf(FIXED, n, "0"), 5);
        loop("fixed/attempts-overflow-int32", conf(FIXED, max + 1L), 1);
        loop("fixed/sub-millisecond-delay", conf(FIXED, 1, "1999 micros"), 2);
        at("fixed/burst-is-not-merged", conf(FIXED, 3, "10 s"), 0, 0, 1, 2);
        at("fixed/never-resets", conf(FIXED, 1, "1 s"), 0, 365 * 86_400_000L);

        loop("rate/defaults", conf(RATE), 5);
        var docs = conf(RATE, 3, "5 min", "10 s");
        loop("rate/docs-example", docs, 6);
        for (int d = -1; d <= 1; d++) at("rate/edge" + (d < 0 ? "" : "+") + d, docs, 0, 100_000, 200_000, 300_000 + d);
        at("rate/window-slides", docs, 0, 290_000, 295_000, 300_001, 305_000);
        at("rate/burst-is-not-merged", docs, 0, 0, 0, 0);
        for (int n : new int[] {-1, 0, 1}) loop("rate/max=" + n, conf(RATE, n, "10 s", "0"), 3);
        loop("rate/interval-zero", conf(RATE, 1, "0"), 1);
        loop("rate/delay-too-long-to-ever-trip", conf(RATE, 3, "30 s", "10 s"), 20);
        loop("quirk/rate-max-int32", conf(RATE, max), 1);

        loop("exp/defaults-without-jitter", conf(EXP, null, null, null, null, 0), 120);
        loop("exp/docs-example-1", conf(EXP, "10 s", "2 min", 1.4, "10 min", 0, 10), 12);
        loop("exp/docs-example-2", conf(EXP, "1 ms", "1000 ms", 1.1, "2000 ms", 0), 80);
        var doubling = conf(EXP, "1 s", "10 s", 2, "6 min", 0, 8);
        loop("exp/docs-example-3", doubling, 12);
        at("exp/merged-until-restart-inclusive", doubling, 0, 0, 400, 999, 1000, 1001, 3001, 3002);
        for (int d = -1; d <= 1; d++) at("exp/reset" + (d < 0 ? "" : "+") + d, doubling, 0, 361_000 + d);
        at("exp/reset-counts-from-restart-not-failure", doubling, 0, 360_000);
        at("exp/last-attempt-still-merges", conf(EXP, "1 s", "10 s", 2, "6 min", 0, 1), 0, 500, 1000, 1001);
        at("exp/reset-restores-attempts", conf(EXP, "1 s", "10 s", 2, "5 s", 0, 1), 0, 6000, 12_000, 17_999);
        loop("exp/threshold-below-backoff", conf(EXP, "10 s", "1 min", 2, "1 s", 0), 5);
        loop("exp/initial-equals-max", conf(EXP, "5 s", "5 s", 2, "1 h", 0), 3);
        loop("exp/power-becomes-infinite", conf(EXP, "1 ms", "1 h", "1e100", "1 h", 0), 8);
        Object[][] invalid = {{"0"}, {"999 micros"}, {"2 min"}, {null, "0"}, {null, null, 1}, {null, null, "NaN"},
            {null, null, null, "0"}, {null, null, null, null, -0.1}, {null, null, null, null, 1.1},
            {null, null, null, null, 0, 0}, {null, "9223372036854776 s"}};
        for (int i = 0; i < invalid.length; i++) loop("exp/invalid-" + i, conf(EXP, invalid[i]), 1);
        at("quirk/clock-steps-back", doubling, 3_600_000, 0);

        jitter("jitter/defaults", conf(EXP), 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13);
        jitter("jitter/docs-example-3", conf(EXP, "1 s", "10 s", 2, "6 min", 0.1, 8), 1, 2, 3, 4, 5, 6);
        jitter("jitter/half", conf(EXP, "100 ms", "1 s", 2, "1 h", 0.5), 1, 2, 3, 4, 5, 6);
        jitter("jitter/full", conf(EXP, "100 ms", "1 s", 2, "1 h", 1), 1, 2, 3, 4, 5, 6);
        jitter("jitter/offset-truncates-to-zero", conf(EXP, "3 ms", "1 s", 2, "1 h", 0.1), 1, 2, 3, 4);
        jitter("quirk/jitter-overflow", conf(EXP), 90, 91, 92, 93);
        loop("quirk/full-jitter-throws", conf(EXP, "1 s", "1 min", 2, "1 h", 1), 60);
    }

    static long pick(Random r, long... xs) { return xs[r.nextInt(xs.length)]; }

    static void randomCase(String name, Random r) throws Exception {
        long delay = pick(r, 0, 1, 250, 1000, 1 + r.nextInt(20_000));
        long span = pick(r, 1, 1000, 60_000, 1 + r.nextInt(600_000));
        int n = 8 + r.nextInt(25), kind = r.nextInt(10);
        if (kind < 1) {
            run(name, conf(FIXED, r.nextInt(12), delay + " ms"), n,
                (i, p, b) -> p + pick(r, 0, 1, b, b + 1, r.nextInt(10_000_000)));
        } else if (kind < 4) {
            int max = 1 + r.nextInt(6);
            long[] t = new long[n];
            run(name, conf(RATE, max, span + " ms", delay + " ms"), n, (i, p, b) -> t[i] = i < max
                ? p + r.nextLong(span / max + 1)
                : Math.max(p, t[i - max] + span + pick(r, r.nextInt(-1, 2), 1, 1, 1, 2, r.nextLong(span), span)));
        } else {
            long initial = Math.max(1, delay), cap = initial * pick(r, 1, 10, 60, 1000) + r.nextInt(2) * r.nextInt(999);
            double multiplier = pick(r, 150, 200, 300, 110, 140, 101 + r.nextInt(200)) / 100.0;
            Integer attempts = r.nextBoolean() ? null : Integer.valueOf(1 + r.nextInt(12));
            run(name, conf(EXP, initial + " ms", cap + " ms", multiplier, span + " ms", 0, attempts), n, (i, p, b) ->
                p + (r.nextInt(12) == 0 ? b + span + r.nextInt(2)
                    : pick(r, 0, r.nextLong(b + 1), b, b + 1, b + 1, b + 1, b + r.nextLong(span), b + span - 1)));
        }
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("log4j2.level", "OFF");
        fixedCases();
        Random r = new Random(Long.parseLong(args[0]));
        for (int i = 0; i < Integer.parseInt(args[1]); i++) randomCase("random/" + i, r);
    }
}
