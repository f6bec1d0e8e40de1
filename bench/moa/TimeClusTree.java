import com.sun.management.OperatingSystemMXBean;
import com.yahoo.labs.samoa.instances.DenseInstance;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import moa.cluster.Clustering;
import moa.clusterers.clustree.ClusTree;

/**
 * Times MOA's ClusTree. Arguments: a file of big-endian doubles, rows, dimensions, clusters.
 * Prints the CPU seconds, then each row's cluster.
 */
public class TimeClusTree {
    static final int BLOCK_SIZE = 500;
    static final int PASS_COUNT = 4; // the first passes include JIT compilation

    public static void main(String[] args) throws Exception {
        DoubleBuffer numbers = ByteBuffer.wrap(Files.readAllBytes(Path.of(args[0]))).asDoubleBuffer();
        double[][] points = new double[Integer.parseInt(args[1])][Integer.parseInt(args[2])];
        for (double[] point : points) numbers.get(point);
        int clusterCount = Integer.parseInt(args[3]);
        var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        int[] labels = {};
        long minimum = Long.MAX_VALUE;
        for (int pass = 0; pass < PASS_COUNT; pass++) {
            long start = system.getProcessCpuTime();
            labels = labelPoints(points, clusterCount);
            minimum = Math.min(minimum, system.getProcessCpuTime() - start);
        }
        StringBuilder output = new StringBuilder().append(minimum / 1e9);
        for (int cluster : labels) output.append('\n').append(cluster);
        System.out.println(output);
    }

    static int[] labelPoints(double[][] points, int clusterCount) {
        ClusTree tree = new ClusTree();
        tree.horizonOption.setValue(1000);
        tree.maxHeightOption.setValue(4);
        tree.prepareForUse();
        int[] labels = new int[points.length];
        double[][] centers = {};
        for (int start = 0; start < points.length; start += BLOCK_SIZE) {
            int end = Math.min(start + BLOCK_SIZE, points.length);
            for (int row = start; row < end; row++) labels[row] = findNearest(centers, points[row]);
            for (int row = start; row < end; row++) tree.trainOnInstance(new DenseInstance(1, points[row]));
            centers = runKMeans(tree.getMicroClusteringResult(), clusterCount);
        }
        return labels;
    }

    /** Weighted k-means over the tree's leaves, which are all that ClusTree itself gives. */
    static double[][] runKMeans(Clustering leaves, int clusterCount) {
        double[][] points = new double[leaves.size()][];
        double[] weights = new double[points.length];
        for (int leaf = 0; leaf < points.length; leaf++) {
            points[leaf] = leaves.get(leaf).getCenter();
            weights[leaf] = leaves.get(leaf).getWeight();
        }
        double[][] centers = selectSeeds(points, weights, Math.min(clusterCount, points.length));
        for (int round = 0; round < 2; round++) {
            double[][] means = new double[centers.length][points[0].length];
            double[] totals = new double[centers.length];
            for (int leaf = 0; leaf < points.length; leaf++) {
                int nearest = findNearest(centers, points[leaf]);
                totals[nearest] += weights[leaf];
                double share = totals[nearest] > 0 ? weights[leaf] / totals[nearest] : 0;
                for (int d = 0; d < means[nearest].length; d++) means[nearest][d] += share * (points[leaf][d] - means[nearest][d]);
            }
            for (int c = 0; c < centers.length; c++) if (totals[c] > 0) centers[c] = means[c];
        }
        return centers;
    }

    /** Heavy leaves that lie far from each other. */
    static double[][] selectSeeds(double[][] points, double[] weights, int count) {
        double[][] seeds = new double[count][];
        double[] seedDistances = new double[points.length];
        Arrays.fill(seedDistances, 1e30);
        for (int seed = 0; seed < count; seed++) {
            int best = 0;
            for (int leaf = 0; leaf < points.length; leaf++) {
                if (weights[leaf] * seedDistances[leaf] > weights[best] * seedDistances[best]) best = leaf;
            }
            seeds[seed] = points[best];
            for (int leaf = 0; leaf < points.length; leaf++) {
                seedDistances[leaf] = Math.min(seedDistances[leaf], computeSquaredDistance(points[leaf], seeds[seed]));
            }
        }
        return seeds;
    }

    static int findNearest(double[][] centers, double[] point) {
        int best = -1;
        double minimum = Double.POSITIVE_INFINITY;
        for (int c = 0; c < centers.length; c++) {
            double distance = computeSquaredDistance(centers[c], point);
            if (distance < minimum) {
                minimum = distance;
                best = c;
            }
        }
        return best;
    }

    static double computeSquaredDistance(double[] a, double[] b) {
        double sum = 0;
        for (int d = 0; d < a.length; d++) sum += (a[d] - b[d]) * (a[d] - b[d]);
        return sum;
    }
}
