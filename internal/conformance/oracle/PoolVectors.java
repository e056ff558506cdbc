// Conformance vectors for buffer sizing, redistribution and request/recycle, answered by Flink's own
// classes. The format is described in ../README.md.
//
//   java -cp "$FLINK_LIB/*" PoolVectors.java SEED COUNT
//
// Each of COUNT rounds prints four "gate" lines and one each of "output", "redistribute" and
// "sequence". The same arguments give the same bytes. No --add-opens needed.
import java.io.IOException;
import java.lang.reflect.*;
import java.util.*;
import org.apache.flink.core.memory.MemorySegment;
import org.apache.flink.runtime.io.network.buffer.*;
import org.apache.flink.runtime.io.network.partition.ResultPartitionType;
import org.apache.flink.runtime.io.network.partition.consumer.*;
import org.apache.flink.runtime.shuffle.NettyShuffleUtils;

public class PoolVectors {
    static final int UNBOUNDED = Integer.MAX_VALUE, SEGMENT = 64;
    static Random random;

    public static void main(String[] args) throws Exception {
        random = new Random(Long.parseLong(args[0]));
        for (int round = 0; round < Integer.parseInt(args[1]); round++) {
            for (int i = 0; i < 4; i++) gate();
            output();
            redistribute();
            sequence(round % 3 == 2);
        }
    }

    static void gate() throws Exception {
        int channels = random.nextInt(50) == 0 ? 0 : pick(1, between(2, 16), between(2, 16), between(17, 400), between(495, 505), between(990, 3000));
        int perChannel = pick(2, 2, 2, 0, 1, between(3, 8)), floating = pick(8, 8, 8, 8, between(0, 2), between(1, 300));
        Integer requiredMax = random.nextInt(5) < 2 ? null
                : Math.max(0, pick(1, 1000, channels + between(0, 1), channels * perChannel + between(0, 2), between(0, 3 * channels), between(1, 3 * channels + 1)));
        boolean blocking = random.nextInt(3) == 0;
        String want;
        try {
            GateBuffersSpec spec = InputGateSpecUtils.createGateBuffersSpec(Optional.ofNullable(requiredMax), perChannel, floating,
                    blocking ? ResultPartitionType.BLOCKING : ResultPartitionType.PIPELINED_BOUNDED, channels, false);
            int exclusive = (int) call(spec, "getEffectiveExclusiveBuffersPerChannel"), requiredFloating = (int) call(spec, "getRequiredFloatingBuffers");
            want = json("exclusivePerChannel", exclusive, "requiredFloating", requiredFloating, "totalFloating", call(spec, "getTotalFloatingBuffers"),
                    "required", exclusive * channels + requiredFloating, "total", spec.targetTotalBuffersPerGate());
        } catch (IllegalArgumentException | IllegalStateException e) {
            want = json("error", "'invalid'");
        }
        print("kind", "'gate'", "channels", channels, "perChannel", perChannel, "floating", floating, "requiredMax", requiredMax, "blocking", blocking, "want", want);
    }

    static void output() {
        int subpartitions = pick(1, between(2, 16), between(2, 16), between(17, 2000));
        int perChannel = pick(2, 2, 0, 1, between(3, 8)), floating = pick(8, 8, between(0, 2), between(1, 300));
        boolean bounded = random.nextInt(8) > 0;
        var range = NettyShuffleUtils.getMinMaxNetworkBuffersPerResultPartition(perChannel, floating, 1, 512, subpartitions, false, 0,
                bounded ? ResultPartitionType.PIPELINED_BOUNDED : ResultPartitionType.PIPELINED);
        print("kind", "'output'", "subpartitions", subpartitions, "perChannel", perChannel, "floating", floating, "bounded", bounded,
                "want", json("required", range.getLeft(), "max", range.getRight()));
    }

    /**
     * Flink visits resizable pools in hash-set order. `ordered` has that set swapped for one whose order we
     * control, which gives the answer for creation order and the range over all orders. `stock` is left
     * untouched and must land inside that range.
     */
    static void redistribute() throws Exception {
        int total = pick(between(4, 30), between(20, 100), between(20, 100), between(100, 2048));
        NetworkBufferPool ordered = new NetworkBufferPool(total, SEGMENT), stock = new NetworkBufferPool(total, SEGMENT);
        Set<BufferPool> order = new LinkedHashSet<>();
        Field field = NetworkBufferPool.class.getDeclaredField("resizableBufferPools");
        field.setAccessible(true);
        field.set(ordered, order);
        List<BufferPool> pools = new ArrayList<>(), stockPools = new ArrayList<>();
        Deque<List<MemorySegment>> reserved = new ArrayDeque<>(), stockReserved = new ArrayDeque<>();
        List<String> steps = new ArrayList<>();
        for (int n = between(6, 14); n > 0; n--) {
            List<Object> step = new ArrayList<>();
            int dice = random.nextInt(20), count = pick(1, between(1, total / 8 + 1), between(1, total / 4 + 1), between(1, total / 2 + 1));
            int unpromised = total - pools.stream().mapToInt(BufferPool::getNumberOfRequiredMemorySegments).sum() - reserved.stream().mapToInt(List::size).sum();
            if (random.nextInt(12) == 0) count = Math.max(1, unpromised + between(-1, 1));
            try {
                if (pools.size() == 6 || dice < 4 && !pools.isEmpty()) {
                    int index = random.nextInt(pools.size());
                    Collections.addAll(step, "op", "'destroy'", "index", index);
                    pools.remove(index).lazyDestroy();
                    stockPools.remove(index).lazyDestroy();
                } else if (dice < 6 && !reserved.isEmpty()) {
                    Collections.addAll(step, "op", "'release'", "count", reserved.peek().size());
                    ordered.recycleUnpooledMemorySegments(reserved.poll());
                    stock.recycleUnpooledMemorySegments(stockReserved.poll());
                } else if (dice < 7 && !pools.isEmpty()) {
                    Collections.addAll(step, "op", "'reserve'", "count", count);
                    reserved.add(ordered.requestUnpooledMemorySegments(count));
                    stockReserved.add(stock.requestUnpooledMemorySegments(count));
                } else {
                    int max = pick(count, count + between(1, 8), 2 * count + 6, count + between(1, total), count + between(1, total), UNBOUNDED);
                    Collections.addAll(step, "op", "'create'", "required", count, "max", max);
                    pools.add(ordered.createBufferPool(count, max));
                    stockPools.add(stock.createBufferPool(count, max));
                }
            } catch (IOException e) {
                if (!e.getMessage().startsWith("Insufficient number of network buffers")) throw e;
                Collections.addAll(step, "error", "'insufficient'", "left", Integer.parseInt(e.getMessage().replaceAll(".*only (\\d+) available.*", "$1")));
            }
            int[] sizes = sizes(pools), lo = sizes.clone(), hi = sizes.clone(), seen = sizes(stockPools);
            List<BufferPool> byCreation = new ArrayList<>(order);
            for (List<BufferPool> permutation : permutations(byCreation)) {
                reorder(ordered, order, permutation);
                int[] now = sizes(pools);
                Arrays.setAll(lo, i -> Math.min(lo[i], now[i]));
                Arrays.setAll(hi, i -> Math.max(hi[i], now[i]));
            }
            reorder(ordered, order, byCreation);
            for (int i = 0; i < seen.length; i++)
                if (seen[i] < lo[i] || seen[i] > hi[i] || ordered.countBuffers() != stock.countBuffers()) throw new AssertionError("outside the range");
            Collections.addAll(step, "sizes", Arrays.toString(sizes));
            if (!Arrays.equals(lo, hi)) Collections.addAll(step, "orderDependent", true, "lo", Arrays.toString(lo), "hi", Arrays.toString(hi));
            steps.add(json(step.toArray()));
        }
        print("kind", "'redistribute'", "total", total, "steps", steps);
    }

    /** One output pool; if `contended`, also a fixed-size rival (overdraft 2) that comes and goes. Only one pool is resizable, so order never matters. */
    static void sequence(boolean contended) throws Exception {
        int subpartitions = between(1, 4), required = subpartitions + 1, max = required + pick(0, between(1, 4), between(1, 4), subpartitions + 7);
        int perChannel = pick(1, 2, 3, between(2, 6), 10, UNBOUNDED), overdraft = pick(0, 1, 2, 3, 5, 20);
        int total = contended ? max + between(1, 4) : pick(between(required, max), max + between(0, overdraft), max + overdraft + 3, max + overdraft + 3);
        NetworkBufferPool global = new NetworkBufferPool(total, SEGMENT);
        BufferPool pool = global.createBufferPool(required, max, subpartitions, perChannel, overdraft), rival = null;
        List<Integer> heldFor = new ArrayList<>();
        List<BufferBuilder> held = new ArrayList<>();
        Deque<Buffer> rivalHeld = new ArrayDeque<>();
        List<List<Object>> steps = new ArrayList<>();
        boolean filling = true;
        for (int n = between(35, 70); n > 0; n--) {
            String op;
            int arg = 0, granted = 0;
            if (contended && random.nextInt(3) == 0) {
                int dice = random.nextInt(10);
                if (rival == null) {
                    op = "open";
                    arg = between(1, total - required);
                    rival = global.createBufferPool(arg, arg, 0, UNBOUNDED, 2);
                } else if (dice < 6 || dice < 8 && rivalHeld.isEmpty()) {
                    op = "take";
                    arg = pick(1, between(1, total), total);
                    for (Buffer buffer; granted < arg && (buffer = rival.requestBuffer()) != null; granted++) rivalHeld.add(buffer);
                } else if (dice < 8) {
                    op = "give";
                    rivalHeld.poll().recycleBuffer();
                } else {
                    op = "close";
                    while (!rivalHeld.isEmpty()) rivalHeld.poll().recycleBuffer();
                    rival.lazyDestroy();
                    rival = null;
                }
            } else if (held.isEmpty() || random.nextInt(10) < (filling ? 9 : 2)) {
                op = "request";
                arg = pick(0, random.nextInt(subpartitions), random.nextInt(subpartitions));
                BufferBuilder buffer = pool.requestBufferBuilder(arg);
                if (buffer != null) { granted = 1; held.add(buffer); heldFor.add(arg); }
                else if (random.nextBoolean()) filling = false;
            } else {
                op = "recycle";
                int index = random.nextInt(held.size());
                arg = heldFor.remove(index);
                held.remove(index).close();
                if (pool.isAvailable() && random.nextInt(3) == 0 || held.isEmpty()) filling = true;
            }
            steps.add(List.of("'" + op + "'", arg, granted, pool.isAvailable() ? 1 : 0, pool.getNumBuffers(), global.getNumberOfAvailableMemorySegments()));
        }
        print("kind", "'sequence'", "contended", contended, "total", total, "required", required, "max", max, "subpartitions", subpartitions,
                "maxPerChannel", perChannel, "overdraft", overdraft, "steps", steps);
    }

    static void reorder(NetworkBufferPool global, Set<BufferPool> order, List<BufferPool> as) throws Exception {
        order.clear();
        order.addAll(as);
        call(global, "redistributeBuffers");
    }

    static <T> List<List<T>> permutations(List<T> items) {
        if (items.size() < 2) return List.of(items);
        List<List<T>> all = new ArrayList<>();
        for (List<T> rest : permutations(items.subList(1, items.size())))
            for (int at = 0; at <= rest.size(); at++) {
                all.add(new ArrayList<>(rest));
                all.get(all.size() - 1).add(at, items.get(0));
            }
        return all;
    }

    static Object call(Object target, String name) throws Exception {
        Method method = target.getClass().getDeclaredMethod(name);
        method.setAccessible(true);
        return method.invoke(target);
    }

    static String json(Object... pairs) {
        StringJoiner out = new StringJoiner(",", "{", "}");
        for (int i = 0; i < pairs.length; i += 2) out.add("'" + pairs[i] + "':" + pairs[i + 1]);
        return out.toString();
    }

    static void print(Object... pairs) { System.out.println(json(pairs).replace('\'', '"').replace(" ", "")); }
    static int[] sizes(List<BufferPool> pools) { return pools.stream().mapToInt(BufferPool::getNumBuffers).toArray(); }
    static int between(int lo, int hi) { return lo + random.nextInt(hi - lo + 1); }
    static int pick(int... choices) { return choices[random.nextInt(choices.length)]; }
}
