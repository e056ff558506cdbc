// Prints configuration vectors (JSON Lines) by asking a real Flink 2.2.0.
// Usage: java -cp "$FLINK_LIB/*" ConfigVectors.java SEED COUNT
// The fixed cases come first, then COUNT random ones and half as many random memory layouts. Format: ../README.md
import java.lang.reflect.Modifier;
import java.math.BigInteger;
import java.net.InetAddress;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.jar.JarFile;
import org.apache.flink.configuration.*;
import org.apache.flink.runtime.clusterframework.TaskExecutorProcessUtils;
import org.apache.flink.runtime.executiongraph.failover.*;
import org.apache.flink.runtime.taskmanager.NettyShuffleEnvironmentConfiguration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.graph.StreamGraph;

public class ConfigVectors {
    static final ObjectMapper JSON = new ObjectMapper();
    static final String R = "restart-strategy.", N = "taskmanager.network.memory.", M = "taskmanager.memory.",
        TYPE = R + "type", CHECKPOINT = "execution.checkpointing.interval", MODE = "execution.runtime-mode",
        TIMEOUT = "execution.buffer-timeout", FAILOVER = "jobmanager.execution.failover-strategy";
    static final Map<String, ConfigOption<?>> OPTIONS = new TreeMap<>();
    static final Map<String, String> KEY_OF_TYPE = Map.of("duration", R + "fixed-delay.delay",
        "memory", M + "network.min", "int", R + "fixed-delay.attempts", "bool", TIMEOUT + ".enabled",
        "double", R + "exponential-delay.jitter-factor", "runtime-mode", MODE);

    static Map<String, Object> map(Object... kv) {
        Map<String, Object> m = new LinkedHashMap<>();
        for (int i = 0; i < kv.length; i += 2) m.put((String) kv[i], kv[i + 1]);
        return m;
    }

    static Configuration flink(Map<String, Object> m) {
        var c = new Configuration();
        m.forEach((k, v) -> c.setString(k, (String) v));
        return c;
    }

    static void emit(Map<String, Object> v, Callable<Object> ask) throws Exception {
        try { v.put("want", ask.call()); } catch (Exception e) { v.put("error", e.getClass().getSimpleName()); }
        System.out.write(JSON.writeValueAsBytes(v));
        System.out.println();
    }

    /** Durations become nanoseconds and sizes bytes; both are strings, as they can be very large. */
    static Object plain(Object x) {
        if (x instanceof Duration d)
            return "" + BigInteger.valueOf(d.getSeconds()).multiply(BigInteger.TEN.pow(9)).add(BigInteger.valueOf(d.getNano()));
        return x instanceof MemorySize m ? "" + m.getBytes() : x;
    }

    static Object field(Object o, String name) throws Exception {
        var f = o.getClass().getDeclaredField(name);
        f.setAccessible(true);
        return f.get(o);
    }

    static List<ConfigOption<?>> optionsOf(Class<?> c) throws Exception {
        List<ConfigOption<?>> options = new ArrayList<>();
        for (var f : c.getFields())
            if (f.getType() == ConfigOption.class && Modifier.isStatic(f.getModifiers())) options.add((ConfigOption<?>) f.get(null));
        return options;
    }

    static void options() throws Exception {
        String ours = "taskmanager\\.(network\\.memory\\..*|memory\\.(?!.*(batch-shuffle|consumer-weights)).*)|"
            + String.join("|", R + ".*", TIMEOUT + ".*", CHECKPOINT, MODE, FAILOVER);
        for (var c : List.of(TaskManagerOptions.class, NettyShuffleEnvironmentOptions.class, ExecutionOptions.class,
                RestartStrategyOptions.class, JobManagerOptions.class, CheckpointingOptions.class))
            for (var o : optionsOf(c))
                if (o.key().matches(ours)) OPTIONS.put(o.key(), o);
        for (var o : OPTIONS.values()) {
            List<String> old = new ArrayList<>();
            o.fallbackKeys().forEach(k -> old.add(k.getKey()));
            emit(map("kind", "option", "key", o.key()), () -> map("type", ((Class<?>) field(o, "clazz")).getSimpleName(),
                "default", plain(o.defaultValue()), "deprecated_keys", old));
        }
    }

    static void values(String type, String... texts) throws Exception {
        String key = KEY_OF_TYPE.get(type);
        for (String text : texts)
            emit(map("kind", "value", "type", type, "text", text), () -> plain(flink(map(key, text)).get(OPTIONS.get(key))));
    }

    static void get(String key, Map<String, Object> conf) throws Exception {
        emit(map("kind", "get", "key", key, "config", conf), () -> plain(flink(conf).get(OPTIONS.get(key))));
    }

    /** Plans, but never runs, a small bounded job. */
    static StreamGraph plan(Map<String, Object> job) {
        var env = new StreamExecutionEnvironment(flink(job));
        env.fromSequence(1, 2).sinkTo(new DiscardingSink<>());
        return env.getStreamGraph();
    }

    static void restart(Map<String, Object> job, Map<String, Object> cluster) throws Exception {
        emit(map("kind", "restart", "job", job, "cluster", cluster), () -> {
            var graph = plan(job).getJobGraph();
            var s = RestartBackoffTimeStrategyFactoryLoader.createRestartBackoffTimeStrategyFactory(
                graph.getJobConfiguration(), flink(cluster), graph.isCheckpointingEnabled()).create();
            if (s instanceof FixedDelayRestartBackoffTimeStrategy)
                return map("type", "fixed-delay", "attempts", field(s, "maxNumberRestartAttempts"), "delay_ms", s.getBackoffTime());
            if (s instanceof FailureRateRestartBackoffTimeStrategy)
                return map("type", "failure-rate", "max_failures", field(s, "maxFailuresPerInterval"),
                    "interval_ms", field(s, "failuresIntervalMS"), "delay_ms", s.getBackoffTime());
            if (s instanceof ExponentialDelayRestartBackoffTimeStrategy)
                return map("type", "exponential-delay", "initial_ms", field(s, "initialBackoffMS"),
                    "max_ms", field(s, "maxBackoffMS"), "multiplier", field(s, "backoffMultiplier"),
                    "reset_ms", field(s, "resetBackoffThresholdMS"), "jitter", field(s, "jitterFactor"),
                    "attempts", field(s, "attemptsBeforeResetBackoff"));
            return map("type", "none");
        });
    }

    static void timeout(Object... kv) throws Exception {
        emit(map("kind", "buffer_timeout", "config", map(kv)),
            () -> plan(map(kv)).getStreamNodes().iterator().next().getBufferTimeout());
    }

    static void network(Object... kv) throws Exception {
        emit(map("kind", "network", "config", map(kv)), () -> {
            var c = NettyShuffleEnvironmentConfiguration.fromConfiguration(
                flink(map(kv)), MemorySize.parse("64mb"), true, InetAddress.getLoopbackAddress());
            return map("segment_size", c.networkBufferSize(), "segments_in_64mb", c.numNetworkBuffers(),
                "per_channel", c.networkBuffersPerChannel(), "floating", c.floatingNetworkBuffersPerGate(),
                "max_per_channel", c.getMaxBuffersPerChannel(), "overdraft", c.getMaxOverdraftBuffersPerGate(),
                "required_max", c.maxRequiredBuffersPerGate().orElse(null));
        });
    }

    static MemorySize networkSize(Map<String, Object> conf) {
        return TaskExecutorProcessUtils.processSpecFromConfig(flink(conf)).getNetworkMemSize();
    }

    /**
     * Flink also refuses a configuration for parts of the JVM that the network's size does not depend on.
     * This asks again with those parts out of the way, and returns null if they were not the cause.
     */
    static Object networkSizeAlone(Map<String, Object> conf) {
        var c = flink(conf);
        boolean heap = c.contains(TaskManagerOptions.TASK_HEAP_MEMORY);
        var alone = new HashMap<>(conf);
        if (conf.containsKey(M + "flink.size") || heap && c.contains(TaskManagerOptions.MANAGED_MEMORY_SIZE))
            alone.keySet().removeIf(k -> k.startsWith(M + "process.") || k.startsWith(M + "jvm-"));
        try {
            var min = c.get(TaskManagerOptions.NETWORK_MEMORY_MIN);
            if (heap || min.compareTo(c.get(TaskManagerOptions.NETWORK_MEMORY_MAX)) > 0) return plain(networkSize(alone));
            for (String k : List.of("framework.heap.size", "framework.off-heap.size", "task.off-heap.size", "managed.size", "network.min"))
                alone.put(M + k, "0");
            return plain(Collections.max(List.of(min, networkSize(alone))));
        } catch (RuntimeException e) {
            return null;
        }
    }

    static void memory(Map<String, Object> conf) throws Exception {
        var v = map("kind", "network_memory", "config", conf);
        emit(v, () -> {
            try { return plain(networkSize(conf)); } catch (RuntimeException e) {
                Object alone = networkSizeAlone(conf);
                if (alone != null) v.put("network_alone", alone);
                throw e;
            }
        });
    }

    static void memory(String total, Object... kv) throws Exception {
        var conf = map(kv);
        conf.put(M + "flink.size", total);
        memory(conf);
    }

    /** Takes keys under taskmanager.memory, as in "process.size=1g network.min=0". */
    static void layout(String... cases) throws Exception {
        for (String keys : cases) {
            var conf = map();
            for (String pair : keys.split(" ")) conf.put(M + pair.split("=")[0], pair.split("=")[1]);
            memory(conf);
        }
    }

    /** Lists every key that Flink declares, under its current and its older names. */
    static void allKeys() throws Exception {
        var keys = new TreeSet<String>();
        var home = Path.of(Configuration.class.getProtectionDomain().getCodeSource().getLocation().toURI());
        try (var jar = new JarFile(home.toFile())) {
            for (var entry : Collections.list(jar.entries()))
                if (entry.getName().matches("org/apache/flink/(?!shaded).*Options\\.class"))
                    for (var o : optionsOf(Class.forName(entry.getName().replace(".class", "").replace('/', '.')))) {
                        keys.add(o.key());
                        o.fallbackKeys().forEach(k -> keys.add(k.getKey()));
                    }
        }
        emit(map("kind", "all_keys"), () -> keys);
    }

    /** "yaml" is config.yaml as Flink loads it; "legacy_yaml" is flink-conf.yaml as its migration tool reads it. */
    static void file(String kind, String text) throws Exception {
        Path dir = Files.createTempDirectory("conf"), f = dir.resolve(kind.equals("yaml") ? "config.yaml" : "flink-conf.yaml");
        Files.writeString(f, text);
        emit(map("kind", kind, "text", text), () -> new TreeMap<>((kind.equals("yaml")
            ? GlobalConfiguration.loadConfiguration(dir.toString())
            : ConfigurationFileMigrationUtils.migrateLegacyToStandardYamlConfig(dir.toString())).toMap()));
        Files.delete(f);
        Files.delete(dir);
    }

    static final String[] TIME_UNITS = (",d,day,days,h,hour,hours,m,min,minute,minutes,s,sec,secs,second,seconds,ms,milli,"
        + "millis,millisecond,milliseconds,\u00b5s,micro,micros,microsecond,microseconds,ns,nano,nanos,nanosecond,"
        + "nanoseconds,us,\u03bcs,mins,hr,w").split(",");
    static final String[] SIZE_UNITS =
        ",b,bytes,k,kb,kibibytes,m,mb,mebibytes,g,gb,gibibytes,t,tb,tebibytes,byte,kib,mib,ki,kilobytes,pb".split(",");
    static final String[] TYPES = ("none,off,disable,fixed-delay,fixeddelay,failure-rate,failurerate,exponential-delay,"
        + "exponentialdelay,FIXED-DELAY,FailureRate,fixed_delay,disabled,fallback,false, none,").split(",", -1);

    static void fixedCases() throws Exception {
        options();
        allKeys();
        for (String u : TIME_UNITS) values("duration", "3 " + u);
        values("duration", "10 s", "10s", "2min", "10000", "10 S", "2 MIN", " 10\ts ", "010s", "0", "", " ", "s", "-1", "-1 s",
            "+1 s", "1.5 s", "1h30m", "1e3", "1_000", "1\u00a0s", "PT10S", "pt10s", "PT0.5S", "PT0,5S", "PT1.S", "P1D", "P1DT2H3M4.5S",
            "PT90M", "+PT1S", "-PT1S", "PT-1S", "-PT-1S", "PT1M-30S", "P", "PT", "P1DT", "P1W", "P1M", "P1Y", "PT1.5M",
            "PT0.000000001S", "PT0.0000000001S", "9223372036854775807 ns", "9223372036854775808 ns", "9223372036854775807",
            "9223372036854775807 s", "9223372036854775808 s", "106751991167301 d");
        for (String u : SIZE_UNITS) values("memory", "3 " + u);
        values("memory", "32kb", "32 KiB", "32KB", "1g", "1G", " 64 mb ", "0", "007k", "", "kb", "-1", "+1k", "1.5g", "1e3", "1m1k",
            "9223372036854775807", "9223372036854775808", "8388607t", "8388608t", "16777216t");
        values("int", "3", "+3", "-3", "007", " 3", "3 ", "3.0", "1e3", "0x10", "1_000", "", "2147483647", "2147483648", "infinite");
        values("bool", "true", "false", "TRUE", "fAlSe", "yes", "on", "1", " true", "");
        values("double", "0.1", "2", ".5", "5.", "+1.5", "1e-1", " 1.5 ", "1.5d", "1.5f", "0x1p-1", "1,5", "10%", "1_0", "NaN", "nan",
            "Infinity", "inf", "1e999", "");
        values("runtime-mode", "STREAMING", "batch", "Automatic", "stream", " batch", "");
        for (var o : OPTIONS.values())
            for (var old : o.fallbackKeys()) {
                get(o.key(), map(old.getKey(), "1"));
                get(o.key(), map(old.getKey(), "1", o.key(), "2"));
                get(o.key(), map(old.getKey(), "bad", o.key(), "2"));
                get(o.key(), map(old.getKey(), "1", o.key(), "bad"));
            }
        get(M + "segment-size", map("TaskManager.Memory.Segment-Size", "4kb"));
        for (String s : List.of("full", "region", "FULL", "Region", "individual", "region-legacy", " full", ""))
            emit(map("kind", "failover", "config", map(FAILOVER, s)), () -> FailoverStrategyFactoryLoader
                .loadFailoverStrategyFactory(flink(map(FAILOVER, s))) instanceof RestartAllFailoverStrategy.Factory ? "full" : "region");

        String attempts = R + "fixed-delay.attempts", initial = R + "exponential-delay.initial-backoff";
        for (String t : TYPES) { restart(map(TYPE, t), map()); restart(map(), map("restart-strategy", t)); }
        restart(map(), map());
        for (String i : List.of("0", "999 micros", "9 ms", "10 ms", "1 min", "-1", "9223372036854775807")) restart(map(CHECKPOINT, i), map());
        for (String m : List.of("STREAMING", "BATCH", "AUTOMATIC")) restart(map(CHECKPOINT, "1 s", MODE, m), map());
        restart(map(), map(CHECKPOINT, "1 s"));
        restart(map(CHECKPOINT, "1 s", initial, "30 s"), map());
        restart(map(CHECKPOINT, "1 s"), map(TYPE, "none"));
        restart(map(TYPE, "none", "restart-strategy", "fixed-delay"), map());
        restart(map("restart-strategy", "none"), map(TYPE, "fixed-delay"));
        restart(map(TYPE, "fixed-delay"), map(TYPE, "fixed-delay", attempts, "7"));
        restart(map(attempts, "3"), map(TYPE, "fixed-delay", attempts, "7"));
        restart(map(attempts, "3"), map());
        restart(map(TYPE, "fixed-delay", R + "fixed-delay.attempt", "9", initial, "bad"), map());
        restart(map(TYPE, "none"), map(TYPE, "bad"));
        restart(map(TYPE, "none"), map(TYPE, "fixed-delay", attempts, "bad"));
        restart(map(TYPE, "none"), map(TYPE, "fixed-delay", attempts, "-1"));

        timeout();
        for (String t : List.of("0", "5", "1 s", "500 micros", "-1")) { timeout(TIMEOUT, t); timeout(TIMEOUT + ".interval", t); }
        timeout(TIMEOUT + ".enabled", "false", TIMEOUT + ".interval", "5");
        timeout(MODE, "BATCH", TIMEOUT + ".interval", "5");
        network();
        for (String s : List.of("2kb", "4kb", "48kb", "1mb", "1g", "2g")) network(M + "segment-size", s);
        for (String k : List.of("buffers-per-channel", "floating-buffers-per-gate", "max-buffers-per-channel",
                "max-overdraft-buffers-per-gate", "read-buffer.required-per-gate.max"))
            for (String v : List.of("0", "1", "200", "bad")) network(N + k, v);
        network(M + "min-segment-size", "2kb");
        for (String total : List.of("600m", "1g", "1280m", "64g")) memory(total);
        memory("4g", M + "network.max", "128m");
        memory("4g", N + "min", "1g");
        memory("4g", M + "network.min", "100m", M + "network.max", "100m");
        memory("4g", M + "network.min", "200m", M + "network.max", "100m");
        memory("4g", M + "network.max", "32m");
        memory("4g", "taskmanager.network.numberOfBuffers", "4096");
        for (String f : List.of("0", "0.25", "1", "-0.1")) memory("4g", M + "network.fraction", f);
        for (String size : List.of("0", "447m", "448m", "600m", "1g", "1728m", "1920m", "4g", "10g", "16000m", "1t")) layout("process.size=" + size);
        for (String keys : List.of("jvm-metaspace.size=1g", "jvm-metaspace.size=4g", "jvm-overhead.fraction=0.2", "jvm-overhead.fraction=1",
                "jvm-overhead.min=1g", "jvm-overhead.min=2g", "jvm-overhead.max=100m", "jvm-overhead.max=200m", "flink.size=1g", "flink.size=3g",
                "flink.size=8g", "task.heap.size=1g managed.size=1g", "task.heap.size=1g managed.size=1700m", "network.min=4g", "managed.size=8g"))
            layout("process.size=4g " + keys);
        for (String total : List.of("flink.size=4g ", "process.size=4800m ", ""))
            for (String keys : List.of("managed.size=1g", "size=1g", "managed.size=0", "managed.size=4g", "managed.size=1g managed.fraction=0.7",
                    "managed.size=1g network.max=128m", "managed.size=1g network.min=1g", "managed.size=1g network.fraction=0.5",
                    "managed.size=1g framework.heap.size=0 framework.off-heap.size=1m task.off-heap.size=300m", "managed.size=1792m",
                    "managed.size=8388607t task.off-heap.size=8388607t"))
                layout(total + "task.heap.size=2g " + keys);
        for (String total : List.of("flink.size=4g ", "process.size=4800m "))
            layout(total + "task.heap.size=2g", total + "task.heap.size=3g", total + "task.heap.size=1g managed.fraction=0.05",
                total + "task.heap.size=1g managed.fraction=1", total + "managed.fraction=0.9", total + "managed.size=1g");

        for (String text : List.of("", "# comment\n", "restart-strategy.type: fixed-delay\nrestart-strategy.fixed-delay.delay: 10 s\n",
                "restart-strategy:\n  type: fixed-delay\n  fixed-delay:\n    attempts: 3\n",
                "restart-strategy:\n  fixed-delay.attempts: 3\nrestart-strategy.type: fixed-delay\n",
                "restart-strategy: fixed-delay\nrestart-strategy.fixed-delay.attempts: 3\n",
                "restart-strategy: fixed-delay\nrestart-strategy:\n  fixed-delay.attempts: 3\n",
                "restart-strategy: {type: none}\n", "restart-strategy: off\n", "a.b: 1\na.b: 2\n", "a:\n  b: 1\na:\n  c: 2\n",
                "a.b: 1\na:\n  b: 2\n", "a:\n  b: 2\na.b: 1\n", "a: 1 # note\nb: x#y\n", "a: \"10 s\"\nb: 'x # y'\n",
                "a:1\n", "a: 1\nb:2\n", "a:\n", "a: null\n", "a: ~\n", "a: ''\n", "a: {}\n", "a: [1, 2]\n", "a:\n  - x\n  - y\n",
                "a: 010\nb: 0x10\nc: 0o10\nd: 1_000\ne: 1e3\nf: 1.50\ng: +3\n", "a: True\nb: yes\nc: FALSE\n", "a: b: c\n",
                "a:\n\tb: 1\n", "a: 1\n  b: 2\n", "a: 1\r\nb: 2\r\n", "\ufeffa: 1\n", "---\na: 1\n", "a: 1\n---\nb: 2\n", "- a\n",
                "a: &x 5\nb: *x\n", "a: &x {b: 1}\nc:\n  <<: *x\n", "a: |\n  x\n", "1: x\n", "a: ${HOME}\n")) {
            file("yaml", text);
            file("legacy_yaml", text);
        }
        for (String text : List.of("%YAML 1.2\n---\na: 1\n", "%YAML 1.1\n---\na: 1\n", "%YAML 1.3\n---\na: 1\n", "%YAML 2.0\n---\na: 1\n",
                "\ufeff# note\r\n\r\n%YAML   1.2 # note\r\n---\r\na: 1\r\n...\r\n", "%YAML 1.2\na: 1\n", "%YAML 1.2\n%YAML 1.2\n---\na: 1\n",
                "%TAG !x! tag:example.com,2000:\n%YAML 1.2\n---\na: 1\n", "%OTHER x\n---\na: 1\n", "a: \"x\n%YAML 1.2\"\n", "a: |\n  %YAML 1.2\n",
                "a: \"x\\/y\"\n", "a: !!str 1\n", "2024-01-01: x\n", "1_000: x\n", "0b1: x\n", "on: x\n", "true: x\n", "1.5: x\n", "a:\n  0: x\n",
                "a: 2024-01-01\n", "a: 12:30\n", "a: =\n", "a: <<\n", "a: [x:y, s3://b/c?d]\n", "a: {b:1, c: 2}\n", "a: [?x]\n",
                "a: 1\t# note\n", "a:\t1\n", "a: 1\n\t\nb: 2\n", "a: 1\n\t# note\nb: 2\n", "# \ud83d\ude00\na: \ud83d\ude00\n", "# x\u2028y\na: 1\n", "# x\u0085y\na: 1\n",
                "a: x\u2028y\n", "a: 1\n\ufeff# note\nb: 2\n", "a: >\n  x\n  y\n", "a: x\n  y\n", "a: 'x\ny'\n", "a: -Dx=y -Dz=\"w\"\n", "a: %x\n", "a: @x\n", "a: *\n", "a: []\n",
                "a: [x,\ny]\n", "a:\n- x\n", "a: Null\n", "a: \u001b\n", "a: 1\n---\n", "a: 99999999999999999999\n"))
            file("yaml", text);
    }

    static String pick(Random r, String... xs) { return xs[r.nextInt(xs.length)]; }

    static String quantity(Random r, String[] units) {
        String unit = pick(r, units), number = "" + new BigInteger(r.nextInt(6) == 0 ? 66 : 12, r).shiftRight(r.nextInt(12));
        return pick(r, "", "", "", "", "", "", " ", "0", "-") + number + pick(r, "", "", "", " ", " ", " ", "  ", ".5")
            + (r.nextInt(4) == 0 ? unit.toUpperCase(Locale.ROOT) : unit);
    }

    static Map<String, Object> randomRestartKeys(Random r) {
        var m = map();
        if (r.nextBoolean()) m.put(pick(r, TYPE, TYPE, "restart-strategy"), TYPES[r.nextInt(12)]);
        if (r.nextBoolean()) m.put(CHECKPOINT, pick(r, "10 s", "1 min", "10"));
        OPTIONS.forEach((key, o) -> {
            if (!key.startsWith(R) || key.equals(TYPE) || r.nextInt(4) > 0) return;
            m.put(key, o.defaultValue() instanceof Duration ? r.nextInt(90) + pick(r, " s", "s", " min", "")
                : o.defaultValue() instanceof Integer ? "" + r.nextInt(20)
                : "" + (r.nextInt(11) + (key.endsWith("multiplier") ? 10 : 0)) / 10.0);
        });
        return m;
    }

    /** Sizes a task manager in one of Flink's three ways, or in several at once. */
    static Map<String, Object> randomLayout(Random r) {
        int total = r.nextInt(1024, r.nextBoolean() ? 8192 : 131072), way = r.nextInt(8);
        var m = map();
        if (way < 5) m.put(M + "process.size", total + r.nextInt(300, 1400) + "m");
        if (way >= 4 && way < 7) m.put(M + "flink.size", total * 1024L + r.nextInt(1024) + "k");
        if (way == 7 || r.nextInt(3) == 0) m.put(M + "task.heap.size", total * r.nextInt(10, 55) / 100 + "m");
        if (way == 7 || r.nextInt(3) == 0) m.put(M + pick(r, "managed.size", "managed.size", "size"), total * r.nextInt(45) / 100 + "m");
        for (String k : List.of("managed", "network", "jvm-overhead"))
            if (r.nextInt(3) == 0) m.put(M + k + ".fraction", "" + r.nextInt(450) / 1000.0);
        for (String k : List.of("framework.heap.size", "framework.off-heap.size", "task.off-heap.size", "jvm-metaspace.size", "jvm-overhead.min", "network.min"))
            if (r.nextInt(5) == 0) m.put(M + k, r.nextInt(1, 512) + "m");
        for (String k : List.of("jvm-overhead.max", "network.max"))
            if (r.nextInt(4) == 0) m.put(M + k, r.nextInt(128, 8192) + "m");
        return m;
    }

    /** Writes sorted keys as YAML, choosing at random for each group between nesting and dotted keys. */
    static String yaml(Random r, SortedMap<String, Object> keys, String indent) {
        StringBuilder s = new StringBuilder();
        Map<String, SortedMap<String, Object>> nested = new TreeMap<>();
        keys.forEach((k, v) -> {
            String[] p = k.split("\\.", 2);
            if (p.length == 2 && r.nextBoolean()) nested.computeIfAbsent(p[0], x -> new TreeMap<>()).put(p[1], v);
            else s.append(indent + k + ": " + String.format(pick(r, "%s", "%s", "'%s'", "\"%s\"", "%s # note"), v) + "\n");
        });
        nested.forEach((k, sub) -> s.append(indent + k + ":\n" + yaml(r, sub, indent + "  ")));
        return s.toString();
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("log4j2.level", "OFF");
        fixedCases();
        Random r = new Random(Long.parseLong(args[0]));
        for (int i = 0; i < Integer.parseInt(args[1]); i++)
            switch (r.nextInt(10)) {
                case 0, 1, 2 -> values("duration", quantity(r, TIME_UNITS));
                case 3, 4 -> values("memory", quantity(r, SIZE_UNITS));
                case 5, 6, 7 -> restart(randomRestartKeys(r), randomRestartKeys(r));
                case 8 -> file(pick(r, "yaml", "yaml", "yaml", "legacy_yaml"), yaml(r, new TreeMap<>(randomRestartKeys(r)), ""));
                default -> memory(r.nextInt(2048, 65536) + "m", M + "network.fraction", "" + r.nextInt(31) / 100.0,
                    M + "network.min", r.nextInt(512) + "m", M + "network.max", r.nextInt(256, 8192) + "m");
            }
        for (int i = 0; i < Integer.parseInt(args[1]) / 2; i++) memory(randomLayout(r));
    }
}
