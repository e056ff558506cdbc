// Asks Apache Flink 2.2.0 for pipelined regions and failover plans, and prints one JSON line per job.
//
//   java -cp "$FLINK_LIB/*" FailoverVectors.java SEED COUNT
//
// The fixed scenarios come first (they ignore SEED), then COUNT random jobs. ../README.md describes
// the format. Every expected value is read from Flink; this file holds no model of the planner.

import java.io.PrintStream;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.ScheduledExecutorService;
import java.util.function.Predicate;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.blob.VoidBlobWriter;
import org.apache.flink.runtime.concurrent.ComponentMainThreadExecutor;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.*;
import org.apache.flink.runtime.executiongraph.failover.*;
import org.apache.flink.runtime.io.network.partition.*;
import org.apache.flink.runtime.jobgraph.*;
import org.apache.flink.runtime.jobgraph.tasks.AbstractInvokable;
import org.apache.flink.runtime.jobmanager.scheduler.SlotSharingGroup;
import org.apache.flink.runtime.metrics.groups.UnregisteredMetricGroups;
import org.apache.flink.runtime.scheduler.SchedulerBase;
import org.apache.flink.runtime.scheduler.adaptivebatch.NonAdaptiveExecutionPlanSchedulingContext;
import org.apache.flink.runtime.scheduler.strategy.*;
import org.apache.flink.runtime.shuffle.ShuffleMaster;
import org.slf4j.LoggerFactory;

public class FailoverVectors {
    static final String PIPE = "pipelined", BLOCK = "blocking";

    record Edge(int from, int to, boolean all, String exchange) {}

    /** The output that producer subtask {@code subtask} writes for edge {@code edge}. */
    record Part(int edge, int subtask) {
        @Override public String toString() { return "[" + edge + "," + subtask + "]"; }
    }

    record Query(int failed, List<Part> unavailable, Part readFailed, Set<Integer> notStarted) {}

    static final class Job {
        final String name, family;
        final List<Integer> ops = new ArrayList<>();
        final List<Edge> edges = new ArrayList<>();
        final List<Query> queries = new ArrayList<>();

        Job(String name, String family) { this.name = name; this.family = family; }
        int op(int parallelism) { ops.add(parallelism); return ops.size() - 1; }
        void edge(int from, int to, boolean all, String exchange) { edges.add(new Edge(from, to, all, exchange)); }
        int first(int op) { int n = 0; for (int i = 0; i < op; i++) n += ops.get(i); return n; }
        int tasks() { return first(ops.size()); }
        int producer(Part p) { return first(edges.get(p.edge).from) + p.subtask; }

        List<Part> parts() {
            List<Part> all = new ArrayList<>();
            for (int e = 0; e < edges.size(); e++)
                for (int s = 0; s < ops.get(edges.get(e).from); s++) all.add(new Part(e, s));
            return all;
        }

        Job ask(int failed, List<Part> unavailable, Part readFailed, Integer... notStarted) {
            queries.add(new Query(failed, unavailable, readFailed, new TreeSet<>(List.of(notStarted))));
            return this;
        }

        Job failEach(Part... unavailable) {
            for (int t = 0; t < tasks(); t++) ask(t, List.of(unavailable), null);
            return this;
        }
    }

    // ---- Flink ----

    /** An implementation of {@code type} that does nothing, except where {@code special} returns non-null. */
    static <T> T stub(Class<T> type, InvocationHandler special) {
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (self, m, a) -> {
            Object answer = special.invoke(self, m, a);
            return answer == null && m.getReturnType() == boolean.class ? Boolean.FALSE : answer;
        }));
    }

    static <T> T stub(Class<T> type) { return stub(type, (self, m, a) -> null); }

    /** A job turned into a real execution graph. */
    static final class Real {
        final DefaultExecutionGraph graph;
        final SchedulingTopology topology;
        final List<ExecutionVertex> tasks = new ArrayList<>();
        final Map<ExecutionVertexID, Integer> number = new HashMap<>();
        final List<IntermediateDataSetID> results = new ArrayList<>();
        final Set<IntermediateResultPartitionID> untracked = new HashSet<>();

        Real(Job job) throws Exception {
            SlotSharingGroup slots = new SlotSharingGroup();
            JobVertex[] ops = new JobVertex[job.ops.size()];
            for (int i = 0; i < ops.length; i++) {
                ops[i] = new JobVertex("op" + i);
                ops[i].setParallelism(job.ops.get(i));
                ops[i].setInvokableClass(AbstractInvokable.class);
                ops[i].setSlotSharingGroup(slots);
            }
            for (Edge e : job.edges) {
                IntermediateDataSetID id = new IntermediateDataSetID();
                results.add(id);
                ops[e.to].connectNewDataSetAsInput(ops[e.from],
                        e.all ? DistributionPattern.ALL_TO_ALL : DistributionPattern.POINTWISE,
                        ResultPartitionType.valueOf(e.exchange.toUpperCase(Locale.ROOT)), id, false, false);
            }
            JobGraph jobGraph = new JobGraph(new JobID(), job.name, ops);
            JobMasterPartitionTracker tracker = stub(JobMasterPartitionTracker.class, (self, m, a) ->
                    m.getName().equals("isPartitionTracked")
                            ? (Object) !untracked.contains(((ResultPartitionID) a[0]).getPartitionId()) : null);
            graph = DefaultExecutionGraphBuilder.buildGraph(jobGraph, new Configuration(),
                    stub(ScheduledExecutorService.class), Runnable::run, JobGraph.class.getClassLoader(),
                    null, null, null, Duration.ofSeconds(10), VoidBlobWriter.getInstance(), LoggerFactory.getLogger("flink"),
                    stub(ShuffleMaster.class), tracker,
                    org.apache.flink.runtime.deployment.TaskDeploymentDescriptorFactory.PartitionLocationConstraint.CAN_BE_UNKNOWN,
                    stub(ExecutionDeploymentListener.class), stub(ExecutionStateUpdateListener.class), 0L,
                    new DefaultVertexAttemptNumberStore(), SchedulerBase.computeVertexParallelismStore(jobGraph),
                    null, false, new ExecutionJobVertex.Factory(), type -> type.isBlockingOrBlockingPersistentResultPartition(),
                    false, UnregisteredMetricGroups.createUnregisteredJobManagerJobMetricGroup(),
                    NonAdaptiveExecutionPlanSchedulingContext.INSTANCE);
            graph.start(stub(ComponentMainThreadExecutor.class));
            topology = graph.getSchedulingTopology();
            for (JobVertex op : ops)
                for (ExecutionVertex task : graph.getJobVertex(op.getID()).getTaskVertices()) {
                    number.put(task.getID(), tasks.size());
                    tasks.add(task);
                }
        }

        IntermediateResultPartitionID id(Part p) { return new IntermediateResultPartitionID(results.get(p.edge), p.subtask); }

        List<Part> inputs(int task) {
            List<Part> in = new ArrayList<>();
            for (SchedulingResultPartition p : topology.getVertex(tasks.get(task).getID()).getConsumedResults())
                in.add(new Part(results.indexOf(p.getResultId()), p.getId().getPartitionNumber()));
            return in;
        }

        List<List<Integer>> sorted(List<Iterable<? extends SchedulingExecutionVertex>> groups) {
            List<List<Integer>> out = new ArrayList<>();
            for (var group : groups) {
                List<Integer> members = new ArrayList<>();
                for (SchedulingExecutionVertex v : group) members.add(number.get(v.getId()));
                Collections.sort(members);
                out.add(members);
            }
            out.sort(Comparator.comparing(members -> members.get(0)));
            return out;
        }

        /** The regions that the scheduler and the failover strategy use. */
        List<List<Integer>> regions() {
            List<Iterable<? extends SchedulingExecutionVertex>> groups = new ArrayList<>();
            for (SchedulingPipelinedRegion r : topology.getAllPipelinedRegions()) groups.add(r.getVertices());
            return sorted(groups);
        }

        /** Flink's cycle merging when it is shown the whole job at once, as Flink's unit tests do. */
        List<List<Integer>> acyclicRegions() {
            return sorted(new ArrayList<>(SchedulingPipelinedRegionComputeUtil.computePipelinedRegions(
                    topology.getVertices(), topology::getVertex, topology::getResultPartition)));
        }
    }

    static final ExecutionState[] STARTED = {
        ExecutionState.SCHEDULED, ExecutionState.DEPLOYING, ExecutionState.INITIALIZING, ExecutionState.RUNNING,
        ExecutionState.FINISHED, ExecutionState.CANCELING, ExecutionState.CANCELED, ExecutionState.FAILED};

    /** Started tasks get arbitrary states, to show that only "not started" matters to the plan. */
    static SortedSet<Integer> plan(Job job, Query q, Random states) throws Exception {
        Real real = new Real(job);
        for (int t = 0; t < real.tasks.size(); t++)
            if (!q.notStarted.contains(t))
                real.tasks.get(t).getCurrentExecutionAttempt().transitionState(STARTED[states.nextInt(STARTED.length)]);
        for (Part p : q.unavailable) real.untracked.add(real.id(p));
        Throwable cause = new Exception("task failed");
        if (q.readFailed != null)
            cause = new RuntimeException("wrapped", new PartitionNotFoundException(
                    real.graph.createResultPartitionId(real.id(q.readFailed))));
        ExecutionVertexID failed = real.tasks.get(q.failed).getID();
        if (!new RestartAllFailoverStrategy(real.topology).getTasksNeedingRestart(failed, cause).equals(real.number.keySet()))
            throw new AssertionError(job.name + ": the full strategy did not name every task");
        SortedSet<Integer> restart = new TreeSet<>();
        for (ExecutionVertexID id : new RestartPipelinedRegionFailoverStrategy(
                real.topology, real.graph.getResultPartitionAvailabilityChecker()).getTasksNeedingRestart(failed, cause))
            restart.add(real.number.get(id));
        return restart;
    }

    static String json(Job job) throws Exception {
        Real real = new Real(job);
        List<String> edges = new ArrayList<>(), queries = new ArrayList<>();
        for (int e = 0; e < job.edges.size(); e++) {
            Edge edge = job.edges.get(e);
            String s = String.format(Locale.ROOT, "{\"from\":%d,\"to\":%d,\"pattern\":\"%s\",\"exchange\":\"%s\"",
                    edge.from, edge.to, edge.all ? "all_to_all" : "pointwise", edge.exchange);
            if (!edge.all && !job.ops.get(edge.from).equals(job.ops.get(edge.to))) {
                List<List<Integer>> reads = new ArrayList<>();
                for (int c = 0; c < job.ops.get(edge.to); c++) {
                    List<Integer> producers = new ArrayList<>();
                    for (Part p : real.inputs(job.first(edge.to) + c)) if (p.edge == e) producers.add(p.subtask);
                    reads.add(producers);
                }
                s += ",\"reads\":" + reads;
            }
            edges.add(s + "}");
        }
        Random states = new Random(job.name.hashCode());
        for (Query q : job.queries)
            queries.add("{\"failed\":" + q.failed
                    + (q.unavailable.isEmpty() ? "" : ",\"unavailable\":" + q.unavailable)
                    + (q.readFailed == null ? "" : ",\"read_failed\":" + q.readFailed)
                    + (q.notStarted.isEmpty() ? "" : ",\"not_started\":" + q.notStarted)
                    + ",\"restart\":" + plan(job, q, states) + "}");
        List<List<Integer>> regions = real.regions(), acyclic = real.acyclicRegions();
        return ("{\"name\":\"" + job.name + "\",\"family\":\"" + job.family + "\",\"operators\":" + job.ops
                + ",\"edges\":" + edges + ",\"regions\":" + regions
                + (acyclic.equals(regions) ? "" : ",\"acyclic_regions\":" + acyclic)
                + ",\"queries\":" + queries + "}").replace(" ", "");
    }

    // ---- Fixed scenarios ----

    /** Edges are written FROM, '-' (pointwise) or 'x' (all-to-all), TO, and a letter for the exchange. */
    static Job job(String name, String parallelism, String edges) {
        Map<Character, String> exchange = Map.of('P', PIPE, 'B', BLOCK,
                'F', "hybrid_full", 'S', "hybrid_selective", 'A', "pipelined_approximate");
        Job job = new Job(name, edges.matches(".*[FSA].*") ? "extended" : "fixed");
        for (String p : parallelism.split(" ")) job.op(Integer.parseInt(p));
        for (String e : edges.split(" "))
            if (!e.isEmpty()) job.edge(e.charAt(0) - '0', e.charAt(2) - '0', e.charAt(1) == 'x', exchange.get(e.charAt(3)));
        return job;
    }

    static Part part(int edge, int subtask) { return new Part(edge, subtask); }

    static List<Job> fixed() {
        List<Part> none = List.of();
        return List.of(
            // The situations that Flink's unit tests of the strategy examine.
            job("own-error", "2 1 2 1", "0x2B 1-3B").failEach(),
            job("read-error", "2 1 2 1", "0x2B 1-3B").ask(3, none, part(0, 0)).ask(3, none, part(0, 1))
                    .ask(4, none, part(0, 0)).ask(4, none, part(0, 1)).ask(5, none, part(1, 0)),
            job("availability-combinations", "1 1 1", "0-2B 1-2B")
                    .failEach().failEach(part(0, 0)).failEach(part(1, 0)).failEach(part(0, 0), part(1, 0)),
            job("three-two-task-regions", "1 1 1 1 1 1", "0-1P 1-2B 2-3P 3-4B 4-5P").failEach().ask(2, none, part(1, 0)),
            job("nothing-started", "1 1", "0-1B").ask(1, none, null, 0, 1).ask(1, none, part(0, 0), 0, 1),
            job("approximate-diamond", "1 1 1 1", "0-1A 0-2A 1-3A 2-3A").failEach(),
            job("approximate-diamond-untracked", "1 1 1 1", "0-1A 0-2A 1-3A 2-3A")
                    .failEach(part(0, 0), part(1, 0), part(2, 0), part(3, 0)),
            job("hybrid-inputs", "1 1 1 1 1 1", "0-4F 1-4B 2-4S 3-4P 4-5F").failEach(),
            // The shapes that Flink's unit tests of region building examine.
            job("isolated", "1 1 1", "").failEach(),
            job("parallel-lanes", "3 3", "0-1P").failEach(),
            job("two-shuffles", "2 2 2", "0x1P 1x2P").failEach(),
            job("join-tree", "4 2 1", "0-1P 1-2P").failEach(),
            job("fan-out-tree", "1 2 4", "0-1P 1-2P").failEach(),
            job("shuffle-then-blocking-lanes", "2 2 2", "0x1P 1-2B").failEach(),
            job("shuffle-then-blocking-shuffle", "2 2 2", "0x1P 1x2B").failEach(),
            job("join-tree-blocking-root", "4 2 1", "0-1P 1-2B").failEach(),
            job("diamond-one-blocking-edge", "1 1 1 1", "0-1B 0-2P 1-3P 2-3P").failEach(),
            job("diamond-blocking-side", "1 1 1 1", "0-1B 0-2P 1-3B 2-3P").failEach(),
            // Further corners.
            job("single-task", "1", "").failEach(),
            job("blocking-shuffle-inside-lanes", "3 3", "0-1P 0x1B").failEach(),
            job("blocking-lane-inside-lanes", "3 3", "0-1P 0-1B").failEach(),
            job("crossed-pairs", "2 2 2 2", "0-2P 1-3P 0-3B 1-2B").failEach(),
            job("uneven-lanes-merge", "2 3 5 4", "0-1P 0-2P 2-3P 0-3B 1-2B").ask(0, none, null).ask(13, none, null),
            job("lost-chain", "2 2 2 2", "0-1B 1-2B 2-3B").ask(6, List.of(part(0, 0), part(1, 0), part(2, 0)), null)
                    .ask(6, List.of(part(0, 0), part(2, 0)), null).ask(6, List.of(part(0, 0), part(1, 0)), part(2, 0)),
            job("lost-but-not-needed", "2 2", "0-1B").ask(2, List.of(part(0, 1)), null).ask(2, none, part(0, 1)),
            job("through-unstarted-consumer", "1 1 1 1", "0-2B 1-2B 1-3B")
                    .ask(0, none, null, 2).ask(0, List.of(part(1, 0)), null, 2),
            job("siblings-waiting-for-slots", "4 2", "0x1B").ask(0, List.of(part(0, 2), part(0, 3)), null, 4, 5),
            job("two-edges-one-lost", "2 2", "0-1B 0x1B").failEach(part(0, 1)).failEach(part(1, 1)));
    }

    // ---- Random jobs ----

    static final String[] FAMILIES = {"mixed", "lanes", "diamond", "cycle", "lost_chain", "mixed",
        "multi_edge", "inner_blocking", "sparse", "wiring", "extended", "inner_cycle"};

    static Job randomJob(Random r, int index) throws Exception {
        String family = FAMILIES[index % FAMILIES.length];
        Job job = new Job(family + "-" + index, family);
        int width = 1 + r.nextInt(5);
        switch (family) {
            case "mixed" -> dag(r, job, 2 + r.nextInt(6), 0.3, 0.3, 0.55, 1);
            case "lanes" -> dag(r, job, 2 + r.nextInt(5), 0.3, 0, 0.35, 1);
            case "sparse" -> dag(r, job, 2 + r.nextInt(6), 0.1, 0.2, 0.5, 0.4);
            case "wiring" -> {
                job.edge(job.op(1 + r.nextInt(24)), job.op(1 + r.nextInt(24)), false, r.nextBoolean() ? PIPE : BLOCK);
            }
            case "diamond" -> { // one blocking edge whose ends are joined by the three pipelined ones
                for (int i = 0; i < 4; i++) job.op(r.nextInt(3) == 0 ? 1 + r.nextInt(7) : width);
                int blocking = r.nextInt(4);
                int[][] sides = {{0, 1}, {0, 2}, {1, 3}, {2, 3}};
                for (int i = 0; i < 4; i++)
                    job.edge(sides[i][0], sides[i][1], i == blocking && r.nextInt(3) == 0, i == blocking ? BLOCK : PIPE);
                if (r.nextBoolean()) job.edge(r.nextInt(4), job.op(width), r.nextBoolean(), BLOCK);
            }
            case "cycle" -> { // a blocking detour that leaves a pipelined pair and comes back to it
                int last = 2 + r.nextInt(3);
                for (int i = 0; i <= last; i++) job.op(r.nextInt(3) == 0 ? 1 + r.nextInt(6) : width);
                job.edge(0, last, false, PIPE);
                for (int i = 0; i < last; i++)
                    job.edge(i, i + 1, r.nextInt(6) == 0, i == 0 || i == last - 1 || r.nextBoolean() ? BLOCK : PIPE);
                if (r.nextBoolean()) job.edge(r.nextInt(last + 1), job.op(width), false, BLOCK);
            }
            case "inner_blocking" -> tiedLanes(r, job);
            case "inner_cycle" -> { // the same shape, drawn again until Flink merges some of its lanes
                int lanes;
                do {
                    job.ops.clear();
                    job.edges.clear();
                    tiedLanes(r, job);
                    Job untied = new Job("untied", family);
                    untied.ops.addAll(job.ops);
                    untied.edges.addAll(filter(job.edges, e -> e.exchange.equals(PIPE)));
                    lanes = new Real(untied).regions().size();
                } while (new Real(job).regions().size() == lanes);
            }
            case "lost_chain" -> {
                int n = 3 + r.nextInt(5);
                for (int i = 0; i < n; i++) job.op(r.nextBoolean() ? 1 + r.nextInt(5) : width);
                for (int i = 1; i < n; i++) job.edge(i - 1, i, r.nextInt(4) == 0, r.nextInt(6) == 0 ? PIPE : BLOCK);
            }
            case "multi_edge" -> {
                dag(r, job, 2 + r.nextInt(3), 0.2, 0.2, 0.7, 1);
                for (int k = 1 + r.nextInt(3); k > 0; k--) {
                    Edge e = pick(r, job.edges);
                    job.edge(e.from, e.to, r.nextInt(3) == 0, r.nextInt(3) == 0 ? PIPE : BLOCK);
                }
            }
            case "extended" -> {
                dag(r, job, 3 + r.nextInt(4), 0.25, 0.25, 1, 1);
                List<String> kinds = List.of(PIPE, BLOCK, "hybrid_full", "hybrid_selective", "hybrid_selective", "pipelined_approximate");
                job.edges.replaceAll(e -> new Edge(e.from, e.to, e.all, pick(r, kinds)));
            }
            default -> throw new AssertionError(family);
        }
        Collections.shuffle(job.edges, r);
        randomQueries(r, job);
        return job;
    }

    /** A pipelined tree of uneven operators, with pointwise blocking edges between its members. */
    static void tiedLanes(Random r, Job job) {
        int n = 3 + r.nextInt(3);
        for (int i = 0; i < n; i++) job.op(3 + r.nextInt(7));
        for (int i = 1; i < n; i++) job.edge(r.nextInt(i), i, false, PIPE);
        for (int k = 1 + r.nextInt(4); k > 0; k--) {
            int to = 1 + r.nextInt(n - 1);
            job.edge(r.nextInt(to), to, false, BLOCK);
        }
    }

    static void dag(Random r, Job job, int n, double secondInput, double allToAll, double blocking, double connected) {
        int width = 1 + r.nextInt(6);
        for (int i = 0; i < n; i++) job.op(r.nextBoolean() ? width : 1 + r.nextInt(7));
        for (int to = 1; to < n; to++)
            for (double p = connected; r.nextDouble() < p; p = Math.min(p, secondInput))
                job.edge(r.nextInt(to), to, r.nextDouble() < allToAll, r.nextDouble() < blocking ? BLOCK : PIPE);
    }

    static void randomQueries(Random r, Job job) throws Exception {
        Real real = new Real(job);
        int n = job.tasks();
        List<Part> stored = filter(job.parts(), p -> !job.edges.get(p.edge).exchange.equals(PIPE));
        List<Part> none = List.of();

        job.ask(r.nextInt(n), none, null);
        job.ask(late(r, n), filter(stored, p -> r.nextInt(4) == 0), null);
        if (!stored.isEmpty()) job.ask(late(r, n), filter(stored, p -> r.nextInt(5) != 0), null);

        int reader = late(r, n);
        if (!real.inputs(reader).isEmpty())
            job.ask(reader, r.nextBoolean() ? none : filter(stored, p -> r.nextInt(3) == 0), pick(r, real.inputs(reader)));

        // A job caught midway: whole regions, and all that they feed, have not started and have no output yet.
        int failed = r.nextInt(1 + r.nextInt(n));
        List<List<Integer>> regions = real.regions();
        Set<Integer> waiting = new TreeSet<>();
        for (List<Integer> region : regions) if (region.get(0) > failed && r.nextInt(3) == 0) waiting.addAll(region);
        for (int before = -1; before != waiting.size(); ) {
            before = waiting.size();
            for (List<Integer> region : regions)
                for (int t : region)
                    for (Part p : real.inputs(t)) if (waiting.contains(job.producer(p))) waiting.addAll(region);
        }
        if (!waiting.isEmpty() && !waiting.contains(failed))
            job.queries.add(new Query(failed, filter(stored, p -> waiting.contains(job.producer(p)) || r.nextInt(6) == 0), null, waiting));

        // Anything goes, whether or not a scheduler could get there.
        Set<Integer> arbitrary = new TreeSet<>();
        for (int t = 0; t < n; t++) if (r.nextInt(5) == 0) arbitrary.add(t);
        job.queries.add(new Query(r.nextInt(n), filter(job.parts(), p -> r.nextInt(6) == 0),
                job.edges.isEmpty() || r.nextBoolean() ? null : pick(r, job.parts()), arbitrary));
    }

    static int late(Random r, int n) { return Math.max(r.nextInt(n), r.nextInt(n)); }
    static <T> T pick(Random r, List<T> from) { return from.get(r.nextInt(from.size())); }
    static <T> List<T> filter(List<T> from, Predicate<T> keep) { return from.stream().filter(keep).toList(); }

    public static void main(String[] args) throws Exception {
        if (args.length != 2) {
            System.err.println("usage: FailoverVectors SEED COUNT");
            System.exit(2);
        }
        PrintStream out = System.out;
        System.setOut(System.err); // keeps Flink's logging out of the vectors
        Random r = new Random(Long.parseLong(args[0]));
        for (Job job : fixed()) out.println(json(job));
        for (int i = 0; i < Integer.parseInt(args[1]); i++) out.println(json(randomJob(r, i)));
        out.flush();
    }
}
