// Prints buffer-debloating vectors (JSON Lines) by asking a real Flink 2.2.0.
// Usage: java -cp "$FLINK_LIB/*" DebloatVectors.java SEED COUNT
// The fixed cases come first, then COUNT random ones. Format: ../README.md
import java.time.Duration;
import java.util.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.throughput.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.util.clock.ManualClock;

public class DebloatVectors {
    static final ObjectMapper JSON = new ObjectMapper();
    static final String D = "taskmanager.network.memory.buffer-debloat.", M = "taskmanager.memory.";
    static final List<String> KEYS = List.of(M + "starting-segment-size", M + "min-segment-size", M + "segment-size",
        D + "samples", D + "threshold-percentages", D + "target");

    /** Values are given in the order of KEYS; null or missing means "leave unset". */
    static Map<String, String> conf(Object... values) {
        Map<String, String> c = new LinkedHashMap<>();
        for (int i = 0; i < values.length; i++) if (values[i] != null) c.put(KEYS.get(i), "" + values[i]);
        return c;
    }

    interface Body { void fill(List<Object> steps); }

    static void emit(String kind, String name, Object config, Body body) throws Exception {
        Map<String, Object> v = new LinkedHashMap<>();
        List<Object> steps = new ArrayList<>();
        v.put("kind", kind);
        v.put("name", name);
        if (config != null) v.put("config", config);
        v.put("steps", steps);
        try { body.fill(steps); } catch (RuntimeException e) { v.put("error", e.getClass().getSimpleName()); }
        System.out.println(JSON.writeValueAsString(v));
    }

    /** The load is a list of triples: number of periods, bytes per second, buffers in use. */
    static void debloater(String name, Map<String, String> conf, long... load) throws Exception {
        emit("debloater", name, conf, steps -> {
            var c = BufferDebloatConfiguration.fromConfiguration(Configuration.fromMap(conf));
            var d = new BufferDebloater("task", 0, c.getTargetTotalTime().toMillis(), c.getStartingBufferSize(),
                c.getMaxBufferSize(), c.getMinBufferSize(), c.getBufferDebloatThresholdPercentages(),
                c.getNumberOfSamples());
            for (int i = 0; i < load.length; i += 3)
                for (int k = 0; k < load[i]; k++) {
                    List<Object> step = new ArrayList<>(List.of(load[i + 1], load[i + 2]));
                    steps.add(step);
                    OptionalInt size = d.recalculateBufferSize(load[i + 1], (int) load[i + 2]);
                    step.add(size.isPresent() ? size.getAsInt() : null);
                    step.add(d.getLastEstimatedTimeToConsumeBuffers().toMillis());
                }
        });
    }

    /** The load is a list of triples: repetitions, wanted total bytes, buffers. */
    static void ema(String name, int start, int min, int max, int samples, long... load) throws Exception {
        emit("ema", name, new TreeMap<>(Map.of("start", start, "min", min, "max", max, "samples", samples)), steps -> {
            var e = new BufferSizeEMA(start, max, min, samples);
            for (int i = 0; i < load.length; i += 3)
                for (int k = 0; k < load[i]; k++) {
                    List<Object> step = new ArrayList<>(List.of(load[i + 1], load[i + 2]));
                    steps.add(step);
                    step.add(e.calculateBufferSize(load[i + 1], (int) load[i + 2]));
                }
        });
    }

    /** The script is words: "+N" waits N ms, "dN" receives N bytes, "p" pauses, "r" resumes, "c" calculates. */
    static void throughput(String name, String script) throws Exception {
        emit("throughput", name, null, steps -> {
            var clock = new ManualClock(Duration.ofHours(1).toNanos());
            var t = new ThroughputCalculator(clock);
            for (String word : script.trim().split(" ")) {
                long n = word.length() > 1 ? Long.parseLong(word.substring(1)) : 0;
                List<Object> step = new ArrayList<>();
                steps.add(step);
                switch (word.charAt(0)) {
                    case '+' -> { step.addAll(List.of("wait", n)); clock.advanceTime(Duration.ofMillis(n)); }
                    case 'd' -> { step.addAll(List.of("data", n)); t.incomingDataSize(n); }
                    case 'p' -> { step.add("pause"); t.pauseMeasurement(); }
                    case 'r' -> { step.add("resume"); t.resumeMeasurement(); }
                    default -> { step.add("calc"); step.add(t.calculateThroughput()); }
                }
            }
        });
    }

    static void fixedCases() throws Exception {
        throughput("nothing-yet", "c +200 c");
        throughput("starts-at-first-data", "+500 d1000 +100 c");
        throughput("idle-time-is-left-out", "d1000 +50 p +100 r d1000 +50 c");
        throughput("data-resumes", "d1000 +50 p +100 d1000 +50 c");
        throughput("pause-and-resume-are-idempotent", "r +10 r d1000 +10 p +10 p +10 c");
        throughput("idle-period-repeats-last-value", "d1000 +100 p c +200 c +200 c");
        throughput("busy-period-without-data-is-zero", "d1000 +200 c +200 c");
        throughput("bytes-in-zero-time-are-dropped", "d1000 +100 c d999999 c d10 +100 c");
        throughput("sub-millisecond-bursts-read-as-zero", "d32768 p +100 d32768 p +100 c");
        throughput("truncation", "d1 +3 c d1001 +1000 c d1 +1001 c");
        throughput("saturates", "d9000000000000000000 +1 c");
        throughput("quirk/clock-steps-back", "d1000 +-5 c");

        ema("one-sample-follows-at-once", 1000, 10, 32768, 1, 1, 500, 1, 8, 1_000_000, 1, 1, 0, 1);
        ema("rounds-half-up", 100, 1, 1000, 1, 1, 201, 2, 1, 199, 2, 1, 301, 3);
        ema("small-sizes-do-not-stick", 4, 1, 1000, 20, 60, 12, 1);
        ema("zero-buffers", 100, 1, 1000, 5, 1, 100, 0);
        ema("negative-total", 100, 1, 1000, 5, 1, -1, 1);

        debloater("defaults/cold-start", conf(), 45, 100_000_000, 10);
        debloater("defaults/zero-throughput", conf(), 20, 0, 10);
        debloater("defaults/zero-buffers-in-use", conf(), 30, 5000, 0);
        debloater("defaults/negative-buffers-in-use", conf(), 5, 5000, -3);
        debloater("defaults/down-10x", conf("32kb"), 2, 3_276_800, 100, 70, 327_680, 100);
        debloater("defaults/down-100x", conf("32kb"), 2, 3_276_800, 100, 90, 32_768, 100);
        debloater("defaults/up-10x", conf(3277), 2, 327_680, 100, 70, 3_276_800, 100);
        debloater("defaults/up-100x", conf(328), 2, 32_768, 100, 90, 3_276_800, 100);
        debloater("defaults/idle-gate-inflates", conf(), 2, 102_400, 100, 45, 102_400, 0, 60, 102_400, 100);
        debloater("threshold/exact-edge", conf(1000, 1, null, 1, 25), 1, 1249, 1, 1, 751, 1, 1, 1250, 1, 1, 939, 1, 1, 938, 1);
        debloater("threshold/zero", conf(1000, 1, null, 1, 0), 2, 1001, 1, 2, 1000, 1);
        debloater("threshold/negative", conf(1000, 1, null, 1, -5), 2, 1001, 1, 2, 1000, 1);
        debloater("threshold/limits-always-announced", conf(300, 256, 4096, 1, 500), 2, 0, 1, 6, 1_000_000, 1);
        debloater("threshold/100-never-shrinks-above-min", conf("32kb", null, null, 1, 100), 3, 257, 1, 1, 256, 1);
        debloater("min-equals-max", conf(4096, 4096, 4096), 2, 0, 1, 2, 1_000_000, 1);
        debloater("target-truncates", conf(10, 1, null, 1, 0, "1 ms"), 1, 9999, 1, 1, 10_999, 2);
        debloater("negative-throughput", conf(), 1, -1000, 1);
        debloater("quirk/estimate-overflows-int32", conf("32kb"), 1, 1L << 32, 65_535, 1, 1L << 32, 65_536);
        debloater("quirk/total-overflows-int64", conf(), 1, 10_000_000_000_000_000L, 1);
        Object[][] invalid = {{255}, {"33kb"}, {0, 0}, {null, "2kb"}, {null, null, 512}, {null, null, "2g"},
            {null, null, null, 0}, {null, null, null, null, null, "0"}, {null, null, null, null, null, "999 micros"}};
        for (int i = 0; i < invalid.length; i++) debloater("invalid-" + i, conf(invalid[i]));
    }

    static int pick(Random r, int... xs) { return xs[r.nextInt(xs.length)]; }

    static void randomCase(String name, Random r) throws Exception {
        int kind = r.nextInt(10);
        if (kind < 2) {
            StringBuilder s = new StringBuilder();
            for (int i = 0; i < 50; i++)
                s.append(switch (r.nextInt(9)) {
                    case 0, 1, 2 -> " +" + pick(r, 1, 200, r.nextInt(1000));
                    case 3, 4 -> " d" + pick(r, 0, 32768, r.nextInt(100), r.nextInt(50_000_000));
                    case 5 -> " p";
                    case 6 -> r.nextBoolean() ? " r" : " p";
                    default -> " c";
                });
            throughput(name, s + " c");
            return;
        }
        int max = 4096 << r.nextInt(6), min = pick(r, 1, 256, 256, 1 + r.nextInt(2048));
        int start = pick(r, min, max, r.nextInt(min, max)), samples = pick(r, 1, 2, 5, 20, 20, 1 + r.nextInt(40));
        int target = kind < 4 ? 1000 : pick(r, 100, 1000, 1000, 1 + r.nextInt(5000));
        long[] load = new long[3 * (8 + r.nextInt(8))];
        for (int i = 0; i < load.length; i += 3) {
            int buffers = pick(r, kind < 4 ? 1 : 0, 1, 1 + r.nextInt(20), 1 + r.nextInt(2000));
            double size = r.nextInt(8) == 0 ? 0 : max * 4 * Math.scalb(1 + r.nextDouble(), -r.nextInt(11));
            load[i] = 1 + r.nextInt(7);
            load[i + 1] = (long) (size * Math.max(1, buffers) * 1000 / target);
            load[i + 2] = buffers;
        }
        if (kind < 4) ema(name, start, min, max, samples, load);
        else debloater(name, conf(start, min, max, samples, pick(r, 0, 10, 25, 25, r.nextInt(100)), target + " ms"), load);
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("log4j2.level", "OFF");
        fixedCases();
        Random r = new Random(Long.parseLong(args[0]));
        for (int i = 0; i < Integer.parseInt(args[1]); i++) randomCase("random/" + i, r);
    }
}
